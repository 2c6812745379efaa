"""The `real` task: fine-tuning on phone bursts whose truth, from another camera, is not lined up."""

import re
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import PAD, make_frame
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.merge.windows import cut
from burstsr_cli.engine.burst.model.resampling import centred, resample
from burstsr_cli.engine.burst.scoring.alignment import aligned_error, aligned_penalty
from burstsr_cli.engine.burst.scoring.metrics import inner
from burstsr_cli.engine.burst.scoring.optical_flow import builtin_flow, load_flow
from burstsr_cli.engine.burst.synthesis.handheld import PHASE
from burstsr_cli.engine.errors import BurstsrError, FileError
from burstsr_cli.engine.formats.camera.mosaics import mosaic_of
from burstsr_cli.engine.formats.camera.pipeline import Colour
from burstsr_cli.engine.formats.datasets.burst_sets import ZOOM, StoredBurst, find_bursts
from burstsr_cli.engine.reporting import QUIET
from burstsr_cli.engine.reports.sheet import decibels
from burstsr_cli.engine.storage.settings import configured_path, load_settings
from burstsr_cli.engine.training.data.pool import Pool, set_aside
from burstsr_cli.engine.training.losses import PENALTIES
from burstsr_cli.engine.training.task import Batch, Setup
from burstsr_cli.engine.training.tasks.burst import BurstRecipe, BurstTask, comparison

POOL_BURSTS = 64
HELD_OUT = re.compile(r"(.*sr[-_])?(val|validation|test)(patch)?", re.IGNORECASE)


class RealRecipe(BurstRecipe):
    frames: int = Field(14, ge=1, le=100)
    crop: int = Field(56, ge=16, multiple_of=2)  # the side of a frame's planes
    flow: Literal["auto", "builtin", "pwcnet"] = "auto"
    loss: Literal["l1", "l2", "charbonnier"] = "l1"


class Example(NamedTuple):
    """One burst, or a batch of them."""

    frames: Tensor  # (N, 4, h, w)
    places: Tensor  # (N, 2, 4, h, w): each sample's (x, y) in the reference's mosaic
    usable: Tensor  # (N, 4, h, w)
    exposure: Tensor  # (1, 1, 1): the gain that the network sees the frames with
    truth: Tensor  # (3, 8h, 8w)

    def random_crop(self, side: int, rng: np.random.Generator) -> "Example":
        top, left = (int(rng.integers(length - side + 1)) for length in self.frames.shape[2:])
        window = np.s_[..., top : top + side, left : left + side]
        places = self.places[window] - 2 * torch.tensor([left, top]).view(2, 1, 1, 1)
        truth = self.truth[:, ZOOM * top : ZOOM * (top + side), ZOOM * left : ZOOM * (left + side)]
        return Example(self.frames[window], places, self.usable[window], self.exposure, truth)


def prepare(frames: Tensor, truth: Tensor) -> Example:
    """The burst as `infer` would hand it to the network. A frame that it drops becomes an unusable one."""
    mosaics = mosaic_of(frames).numpy()
    made = [make_frame(str(index), mosaic) for index, mosaic in enumerate(mosaics)]
    aligned, _ = align_frames(made, 0, frames.device, QUIET)
    padded = cut(aligned, Box(0, 0, *aligned.reference.mosaic.shape), frames.device)
    order = torch.arange(len(frames))
    kept = order < len(aligned.frames)
    samples, places, usable = (inner(part[0, order * kept], PAD // 2) for part in padded)
    usable = usable * kept.view(-1, 1, 1, 1)
    return Example(samples, places - PAD, usable, torch.full((1, 1, 1), aligned.exposure), truth)


def training_bursts(source: Path) -> list[StoredBurst]:
    """A set's training split. Its validation and test splits are refused, by their names or the config's."""
    bursts = find_bursts(source, "train")
    if not any(burst.track == "real" and burst.truth for burst in bursts):
        raise FileError(source, "holds no real bursts with truth (<name>/samsung_KK and <name>/canon)")
    datasets = load_settings().datasets
    held_out = {
        configured_path(path).resolve() for name, path in datasets.items() if HELD_OUT.fullmatch(name)
    }
    for split in {burst.folder.resolve().parent for burst in bursts}:
        if HELD_OUT.fullmatch(split.name) or split in held_out:
            raise FileError(split, "is a validation or test split, and those are never trained on")
    return bursts


class RealTask(BurstTask):
    recipe_type = RealRecipe
    recipe: RealRecipe

    def __init__(self, recipe: RealRecipe, setup: Setup):
        super().__init__(recipe, setup, 2, PHASE, 4 * recipe.crop)
        self.flow = load_flow(recipe.flow, setup.device)
        recipe.flow = "builtin" if self.flow is builtin_flow else "pwcnet"
        self.metric = "built-in-flow PSNR (dB)" if self.flow is builtin_flow else "AlignedPSNR (dB)"
        scenes: dict[str, list[StoredBurst]] = {}
        bursts = [burst for source in setup.data for burst in training_bursts(source)]
        for burst in bursts:  # <scene>_<crop>: crops of one scene overlap, so they stay on one side
            scenes.setdefault(burst.name.partition("_")[0], []).append(burst)
        if len(scenes) < 2:
            scenes = {burst.name: [burst] for burst in bursts}
        bursts, self.validation = set_aside(scenes, self.read, recipe.validation_size, setup.reporter)
        setup.reporter.note(f"bursts: {len(bursts)} to train on, {len(self.validation)} to validate on")
        self.pool = Pool(bursts, lambda burst, _: self.read(burst), POOL_BURSTS, recipe, setup.reporter)

    def unused_keys(self) -> set[str]:
        return super().unused_keys() | {"compile"}

    def read(self, burst: StoredBurst) -> tuple[Example, Colour]:
        frames, truth = torch.from_numpy(burst.read(self.recipe.frames)), torch.from_numpy(burst.read_truth())
        count, _, height, width = frames.shape
        if count < self.recipe.frames or min(height, width) < self.recipe.crop or height % 2 or width % 2:
            raise FileError(
                burst.folder,
                f"needs {self.recipe.frames} frames, of even sides from {self.recipe.crop} px up",
            )
        if truth.shape[1:] != (ZOOM * height, ZOOM * width):
            raise FileError(burst.folder, f"its truth is not {ZOOM} times the size of its frames")
        example = prepare(frames, truth)
        return example._replace(frames=frames) if self.setup.network else example, burst.colours() or Colour()

    def batch(self, step: int, generator: torch.Generator) -> Batch:
        rng, side = np.random.default_rng(generator.initial_seed()), self.recipe.crop
        crops = [example.random_crop(side, rng) for example, _ in self.pool.draw(step, rng)]
        return tuple(torch.stack(part) for part in zip(*crops))

    def merge(self, batch: Example) -> Tensor:
        with self.precision():
            if self.setup.network:
                return self.caller(batch.frames, ZOOM // 2)
            images, _ = self.model(
                batch.frames * batch.exposure[:, None], 2 * batch.places + PHASE, batch.usable
            )
        return resample(images[-1] / batch.exposure, (2, PHASE), (4, centred(4)))

    def loss(self, batch: Batch) -> Tensor:
        crops = Example(*batch)
        errors, defined = aligned_penalty(
            self.merge(crops), crops.truth, crops.frames[:, 0], self.flow, PENALTIES[self.recipe.loss]
        )
        return (errors * defined).sum() / defined.sum().clamp(min=1)

    def validate(self) -> float:
        scores = []
        for example, colour in reversed(self.validation):
            one = Example(*(tensor[None].to(self.setup.device) for tensor in example))
            result = self.merge(one).clamp(0, 1)
            error, defined = aligned_error(result, one.truth, one.frames[:, 0], self.flow)
            scores += [decibels(error.item())] if defined else []
            self.shown = example.frames[0], result[0], example.truth, colour
        if not scores:
            raise BurstsrError("no validation burst can be scored: each truth is flat, or unlike its frames")
        return fmean(scores)

    def sample(self) -> np.ndarray:
        return comparison(*self.shown)
