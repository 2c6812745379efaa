"""Training the white-balance network for developed pictures, on good photos with and without a cast."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from burstsr_cli.engine.colour.angles import angular_error
from burstsr_cli.engine.colour.cast_network import TRUNK, Answer, build_cast_network
from burstsr_cli.engine.colour.fc4 import MAX_SIDE, MAX_WIDTH, degrees_between
from burstsr_cli.engine.colour.voting import scaled_size, voters
from burstsr_cli.engine.errors import UsageError, describe
from burstsr_cli.engine.formats.datasets.illuminant_sets import Labelled, read_labels
from burstsr_cli.engine.formats.datasets.photos import find_photos
from burstsr_cli.engine.formats.images import to_float
from burstsr_cli.engine.formats.linear import read_photo
from burstsr_cli.engine.runtime.parallel import attempt, thread_map
from burstsr_cli.engine.storage.documents import Strict
from burstsr_cli.engine.storage.settings import find_dataset
from burstsr_cli.engine.training.data.casts import cast_patches, is_strong, trial_casts
from burstsr_cli.engine.training.recipe import Recipe
from burstsr_cli.engine.training.task import Batch, Setup, Task
from burstsr_cli.engine.training.tasks.wb import from_cameras

KEPT_SIDE = 192  # px of each photo's short side, to crop from
# A slight cast's error counts squared, in units of this many degrees. Unsquared, "no cast" would always win.
SLIGHT_SCALE = 6
ROUGH_WEIGHT, ROUGH_ODDS_WEIGHT, ODDS_WEIGHT, CALIBRATION_WEIGHT = 0.5, 2, 3, 0.5


class Network(Strict):
    side: int = Field(default=48, ge=32, le=MAX_SIDE)
    width: int = Field(default=64, ge=4, le=MAX_WIDTH)
    caution: float = Field(default=0, allow_inf_nan=False)  # taken off the log odds of a strong cast


class DevelopedWbRecipe(Recipe):
    model: Network = Network()
    labelled: str = "none"  # a set with illuminants, whose photos are balanced and developed to add variety
    cameras: str = "*"  # a pattern for its cameras to use
    labelled_share: float = Field(default=0.3, ge=0, le=1)  # of the patches
    charts: float = Field(default=0, ge=0, le=1)  # the share of patches that are flat swatches instead
    validation: float = Field(default=0.14, gt=0, lt=1)  # shares of the photos, never trained on
    test: float = Field(default=0.16, ge=0, lt=1)


def split_photos(photos: Sequence[Path], recipe: DevelopedWbRecipe) -> tuple[list[Path], ...]:
    """Photos for training, validation and testing, by their names alone."""
    ordered = sorted(photos, key=lambda path: zlib.crc32(ascii(path.name).encode()))
    tested = round(recipe.test * len(ordered))
    held = tested + max(1, round(recipe.validation * len(ordered)))
    return ordered[held:], ordered[tested:held], ordered[:tested]


def small_photo(path: Path) -> np.ndarray:
    """Linear sRGB, 0..1."""
    photo = read_photo(path, "srgb")
    height, width = scaled_size(photo.image.shape, KEPT_SIDE)
    small = cv2.resize(photo.image, (width, height), interpolation=cv2.INTER_AREA)
    return cv2.transform(to_float(small), photo.colour.to_srgb).clip(0, 1)


def balanced_photo(label: Labelled) -> np.ndarray:
    """In its sensor's colours, with what is clipped left black."""
    image, white = label.read()
    light = np.maximum(label.illuminant, 1e-3)
    small = voters(image, scaled_size(image.shape, KEPT_SIDE), white)
    return (small * (light.min() / light)).astype(np.float16)  # there may be thousands


def miss(answer: Answer, truth: Tensor, squared: bool = False) -> Tensor:
    """Each picture's error, plus how badly the answer foretold it (a Laplace distribution's likelihood)."""
    error = degrees_between(answer.votes.illuminant, truth)
    calibration = error.detach() * (-answer.log_error).exp() + answer.log_error
    return (error.square() / SLIGHT_SCALE if squared else error) + CALIBRATION_WEIGHT * calibration


class DevelopedWbTask(Task):
    kind = "wb"
    recipe_type = DevelopedWbRecipe
    metric = "mean angular error (degrees)"
    higher_is_better = False
    recipe: DevelopedWbRecipe

    def __init__(self, recipe: DevelopedWbRecipe, setup: Setup):
        super().__init__(recipe, setup)
        if not setup.data:
            raise UsageError("give --data: a folder of photos whose colours are right")
        parts = split_photos([photo for path in setup.data for photo in find_photos(path)], recipe)
        self.trained, self.validated, self.tested = (self.read(part) for part in parts)
        if not (self.trained and self.validated):
            counts = f"{len(self.trained)} to train on and {len(self.validated)} to validate on"
            raise UsageError(f"too few photos: {counts}")
        self.balanced = list(self.read(self.find_labels()).values())
        self.architecture = {"trunk": TRUNK} | recipe.model.model_dump()
        torch.manual_seed(recipe.seed)
        self.model = self.network = build_cast_network(**self.architecture)

    def find_labels(self) -> list[Labelled]:
        if self.recipe.labelled == "none":
            return []
        labels = read_labels(find_dataset(self.recipe.labelled))
        chosen = from_cameras(labels, self.recipe.cameras)
        return sorted(chosen, key=lambda label: str(label.file))

    def read(self, items: Sequence[Path | Labelled]) -> dict[str, np.ndarray]:
        def load(item: Path | Labelled) -> np.ndarray:
            return small_photo(item) if isinstance(item, Path) else balanced_photo(item)

        photos = {}
        self.setup.reporter.start("reading", len(items))
        for item, photo in zip(items, thread_map(attempt(load), items)):
            self.setup.reporter.advance()
            if isinstance(photo, Exception):
                self.setup.reporter.note(f"skipped {describe(photo)}")
            elif photo.any():
                photos[str(item) if isinstance(item, Path) else item.name] = photo
        return photos

    def batch(self, step: int, generator: torch.Generator) -> Batch:
        random, developed = np.random.default_rng(generator.initial_seed()), list(self.trained.values())
        from_sensor = random.random(self.recipe.batch) < self.recipe.labelled_share * bool(self.balanced)
        pools = [self.balanced if sensor else developed for sensor in from_sensor]
        photos = [pool[random.integers(len(pool))] for pool in pools]
        patches, casts = cast_patches(photos, from_sensor, self.recipe.model.side, self.recipe.charts, random)
        return patches, torch.from_numpy(casts), torch.from_numpy(is_strong(casts)).float()

    def loss(self, batch: Batch) -> Tensor:
        """Each answer learns only from the casts that it is for, and the odds from all."""
        patches, truth, strong = batch
        answers = self.model(patches)
        if_slight = miss(answers.slight, truth, squared=True)
        if_strong = miss(answers.strong, truth) + ROUGH_WEIGHT * miss(answers.rough, truth)
        return (
            torch.lerp(if_slight, if_strong, strong).mean()
            + ROUGH_ODDS_WEIGHT * F.binary_cross_entropy_with_logits(answers.rough.log_odds, strong)
            + ODDS_WEIGHT * F.binary_cross_entropy_with_logits(answers.strong.log_odds, strong)
        )

    def is_hidden(self, name: str, weight: Tensor) -> bool:
        return super().is_hidden(name, weight) and ".head." not in name

    def errors(self, photos: Mapping[str, np.ndarray]) -> dict[str, float]:
        """By `CAST/PHOTO`, for each photo under each of the trial casts."""
        errors, random = {}, np.random.default_rng(0)
        for name, photo in photos.items():
            for kind, cast in trial_casts(random).items():
                lit = (photo * cast).astype(np.float32)
                small = voters(lit, self.network.size_for(lit.shape), developed=True)
                found = self.network.vote(small).votes.illuminant[0].numpy()
                errors[f"{kind}/{name}"] = float(angular_error(found, cast))
        return errors

    def validate(self) -> float:
        return float(np.mean(list(self.errors(self.validated).values())))

    def test(self) -> dict[str, float]:
        return self.errors(self.tested)

    @classmethod
    def summarise(cls, errors: Mapping[str, float]) -> dict[str, float]:
        by_cast: dict[str, list[float]] = {}
        for name, error in errors.items():
            by_cast.setdefault(name.partition("/")[0], []).append(error)
        return {f"{kind}_median": float(np.median(found)) for kind, found in by_cast.items()}
