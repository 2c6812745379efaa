"""Training a white-balance network on photos labelled with their illuminant."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from burstsr_cli.engine.colour.angles import angular_error, error_statistics
from burstsr_cli.engine.colour.fc4 import (
    MAX_PASSES,
    MAX_SIDE,
    MAX_WIDTH,
    Estimator,
    Pooling,
    Trunk,
    build_estimator,
    degrees_between,
)
from burstsr_cli.engine.colour.voting import voters
from burstsr_cli.engine.errors import FileError, UsageError, describe
from burstsr_cli.engine.formats.camera.pipeline import Colour, develop
from burstsr_cli.engine.formats.datasets.illuminant_sets import FOLDS, Labelled, read_labels
from burstsr_cli.engine.formats.images import encode_rgb
from burstsr_cli.engine.formats.pictures.reading import to_integers
from burstsr_cli.engine.formats.tables import encode_table
from burstsr_cli.engine.formats.weights import read_weights
from burstsr_cli.engine.reports.pictures import side_by_side
from burstsr_cli.engine.runtime.parallel import attempt, thread_map
from burstsr_cli.engine.storage.atomic import write_atomic
from burstsr_cli.engine.storage.documents import Strict
from burstsr_cli.engine.storage.settings import find_dataset
from burstsr_cli.engine.training.data.wb_patches import Augmentation, make_patches
from burstsr_cli.engine.training.processes import is_writer
from burstsr_cli.engine.training.recipe import Recipe
from burstsr_cli.engine.training.task import Batch, Setup, Task

SHOWN, SHOWN_SIDE = 16, 128  # patches in a picture, and their size


class Network(Strict):
    trunk: Trunk = "pixels"
    side: int = Field(default=64, ge=32, le=MAX_SIDE)
    pooling: Pooling = "separate"
    width: int = Field(default=64, ge=4, le=MAX_WIDTH)
    passes: int = Field(default=2, ge=1, le=MAX_PASSES)


class WbRecipe(Recipe):
    model: Network = Network()
    augment: Augmentation = Augmentation()
    imagenet: str = "none"  # SqueezeNet 1.1's weights for that trunk: a file, or a name from the config
    trunk_rate: float = Field(default=1, ge=0)  # the trunk's share of the rate
    known_lights: int = Field(default=0, ge=0, le=10_000)  # labels that the model keeps, to lean towards
    cameras: str = "*"  # a pattern for the cameras to use
    held_out: str | None = None  # a pattern for cameras to validate on and never train on
    validation: float = Field(default=0.1, gt=0, lt=1)  # otherwise, this share of the training photos


def shuffled(labels: Sequence[Labelled]) -> list[Labelled]:
    """In a random order that depends on the names alone."""
    return sorted(labels, key=lambda label: zlib.crc32(ascii(label.name).encode()))


def with_folds(labels: Sequence[Labelled]) -> list[Labelled]:
    """The photos that have a fold. If none has, each camera's are dealt into folds at random."""
    if given := [label for label in labels if label.fold is not None]:
        return given
    by_camera = sorted(shuffled(labels), key=lambda label: label.camera)
    return [replace(label, fold=index % FOLDS) for index, label in enumerate(by_camera)]


def from_cameras(labels: Sequence[Labelled], cameras: str) -> list[Labelled]:
    if not (chosen := [label for label in labels if label.is_from(cameras)]):
        raise UsageError(f"no camera fits '{cameras}'; --set \"cameras='*'\" takes them all")
    return chosen


def split(labels: Sequence[Labelled], recipe: WbRecipe) -> tuple[list[Labelled], ...]:
    """Photos for training, validation and testing."""
    tested = []
    if recipe.fold is not None:
        labels = with_folds(labels)
        tested = [label for label in labels if label.fold == recipe.fold]
        labels = [label for label in labels if label.fold != recipe.fold]
    labels = shuffled(labels)
    if recipe.held_out:
        held = {label.name for label in labels if label.is_from(recipe.held_out)}
    else:
        held = {label.name for label in labels[: max(1, round(recipe.validation * len(labels)))]}
    trained, validated = (
        [label for label in labels if (label.name in held) == side] for side in (False, True)
    )
    if not (trained and validated and (tested or recipe.fold is None)):
        counts = f"{len(trained)} to train on, {len(validated)} to validate on and {len(tested)} to test on"
        raise UsageError(f"too few labelled photos: {counts}")
    return trained, validated, tested


def contact_sheet(patches: np.ndarray, illuminants: np.ndarray) -> np.ndarray:
    """Linear patches (16, S, S, 3), each divided by its illuminant, in four rows of four."""
    pick = np.arange(SHOWN_SIDE) * patches.shape[1] // SHOWN_SIDE
    tiles = [
        develop(patch[pick][:, pick], Colour(1 / rgb), white=float((patch * rgb.max() / rgb).max()) + 1e-9)
        for patch, rgb in zip(patches, np.maximum(illuminants, 1e-3))
    ]
    return np.vstack([np.hstack(tiles[start : start + 4]) for start in range(0, SHOWN, 4)])


class WbTask(Task):
    kind = "wb"
    recipe_type = WbRecipe
    metric = "mean angular error (degrees)"
    higher_is_better = False
    folds = FOLDS
    recipe: WbRecipe

    def __init__(self, recipe: WbRecipe, setup: Setup):
        super().__init__(recipe, setup)
        if setup.init:  # its shape is given; how it pools and the size that it sees stay free
            shape = {key: setup.init.architecture.get(key) for key in ("trunk", "width", "passes")}
            setup.init.build(build_estimator)
            self.recipe = recipe = recipe.model_copy(update={"model": recipe.model.model_copy(update=shape)})
        labels = self.find_labels() if recipe.fold is None else with_folds(self.find_labels())
        self.photos = dict(self.read(labels, build_estimator(**recipe.model.model_dump())))
        self.trained, self.validated, self.tested = split(
            [x for x in labels if x.name in self.photos], recipe
        )
        lights = [label.illuminant.round(4).tolist() for label in self.trained[: recipe.known_lights]]
        self.architecture = recipe.model.model_dump() | {"lights": lights}
        torch.manual_seed(recipe.seed)
        self.model = self.network = build_estimator(**self.architecture)
        if recipe.imagenet != "none" and not setup.init:
            self.load_imagenet()

    def find_labels(self) -> list[Labelled]:
        if not self.setup.data:
            raise UsageError(
                "give --data: Gehler-Shi, NUS-8, or a folder of photos with a CSV of illuminants"
            )
        labels = [label for path in self.setup.data for label in read_labels(path)]
        if len({label.name for label in labels}) < len(labels):
            raise UsageError("two of the data sets have a photo of the same name")
        chosen = from_cameras(labels, self.recipe.cameras)
        if missing := [label.name for label in chosen if label.file is None]:
            self.setup.reporter.note(
                f"left out: {len(missing)} labels without a photo, such as '{missing[0]}'"
            )
        return [label for label in chosen if label.file]

    def load_imagenet(self) -> None:
        path = find_dataset(self.recipe.imagenet)
        weights, own = read_weights(path), self.model.state_dict()
        trunk = [name for name in own if name.startswith("features.")]
        if not trunk or any(name not in weights or weights[name].shape != own[name].shape for name in trunk):
            raise FileError(path, "does not fit: 'imagenet' takes SqueezeNet 1.1, for the squeezenet trunk")
        self.model.load_state_dict(own | {name: weights[name] for name in trunk})

    def read(self, labels: Sequence[Labelled], network: Estimator) -> Iterator[tuple[str, np.ndarray]]:
        """Each readable photo by name, as large as `network` has a use for, in 16 bits."""

        def load(label: Labelled) -> np.ndarray:
            image, white = label.read()
            small = voters(image, network.size_for(image.shape), white)
            return to_integers(small / max(small.max(), 1e-12), 16)

        by_file = sorted(labels, key=lambda label: str(label.file))
        self.setup.reporter.start("reading", len(by_file))
        for label, photo in zip(by_file, thread_map(attempt(load), by_file)):
            self.setup.reporter.advance()
            if isinstance(photo, Exception):
                self.setup.reporter.note(f"skipped {describe(photo)}")
            else:
                yield label.name, photo

    def patches(self, labels: Sequence[Labelled], count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(seed)
        chosen = [labels[index] for index in random.integers(len(labels), size=count)]
        photos, illuminants = zip(*((self.photos[label.name], label.illuminant) for label in chosen))
        return make_patches(photos, np.array(illuminants), self.recipe.augment, random)

    def batch(self, step: int, generator: torch.Generator) -> Batch:
        if step == 0 and is_writer():
            patches, truth = self.patches(self.trained, SHOWN, 0)
            panels = {"as trained on": np.ones_like(truth), "divided by their labels": truth}
            picture = side_by_side({caption: contact_sheet(patches, rgb) for caption, rgb in panels.items()})
            write_atomic(self.setup.folder / "patches.png", encode_rgb(picture, ".png"))
        patches, truth = self.patches(self.trained, self.recipe.batch, generator.initial_seed())
        return torch.from_numpy(patches).permute(0, 3, 1, 2).contiguous(), torch.from_numpy(truth)

    def loss(self, batch: Batch) -> Tensor:
        """The angular error in degrees, averaged over the passes."""
        patches, truth = batch
        estimates = torch.stack([votes.illuminant for votes in self.model(patches)])
        return degrees_between(estimates, truth).mean()

    def rate_factor(self, name: str) -> float:
        return self.recipe.trunk_rate if {"features", "colours"} & set(name.split(".")) else 1

    def estimates(self, labels: Sequence[Labelled]) -> np.ndarray:
        votes = (self.network.vote(self.photos[label.name].astype(np.float32)).votes for label in labels)
        return torch.cat([vote.illuminant for vote in votes]).double().numpy()

    def validate(self) -> float:
        truth = np.array([label.illuminant for label in self.validated])
        return float(angular_error(self.estimates(self.validated), truth).mean())

    def sample(self) -> np.ndarray:
        patches, truth = self.patches(self.validated, SHOWN, 0)
        found = self.model(torch.from_numpy(patches).permute(0, 3, 1, 2).to(self.setup.device))[-1].illuminant
        panels = {"input": np.ones_like(truth), "estimate": found.cpu().numpy(), "truth": truth}
        return side_by_side({caption: contact_sheet(patches, rgb) for caption, rgb in panels.items()})

    def test(self) -> dict[str, float]:
        if not self.tested:
            return {}
        found = list(zip(self.tested, self.estimates(self.tested)))
        rows = [(label.name, *rgb.round(6)) for label, rgb in found]
        write_atomic(self.setup.folder / "estimates.csv", encode_table(("name", *"rgb"), rows))
        return {label.name: float(angular_error(rgb, label.illuminant)) for label, rgb in found}

    @classmethod
    def summarise(cls, errors: Mapping[str, float]) -> dict[str, float]:
        return error_statistics(errors.values())
