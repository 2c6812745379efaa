"""The `real` task: fine-tuning on phone bursts whose truth, from another camera, is not lined up."""

import re
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from burstsr_cli.engine.burst.affine import align
from burstsr_cli.engine.burst.aligned import aligned_error
from burstsr_cli.engine.burst.custom import run_custom
from burstsr_cli.engine.burst.flow import builtin_flow, load_flow
from burstsr_cli.engine.burst.synthesis.handheld import PHASE
from burstsr_cli.engine.colour.pipeline import Colour
from burstsr_cli.engine.devices import autocast
from burstsr_cli.engine.errors import BurstsrError, FileError
from burstsr_cli.engine.formats.burst_sets import ZOOM, StoredBurst, find_bursts
from burstsr_cli.engine.scores import decibels
from burstsr_cli.engine.settings import configured_path, load_settings
from burstsr_cli.engine.training.pool import Pool, set_aside
from burstsr_cli.engine.training.task import Batch, Job
from burstsr_cli.engine.training.tasks.burst import BurstRecipe, BurstTask, comparison

POOL_BURSTS = 64
HELD_OUT = re.compile(r"(.*sr[-_])?(val|validation|test)(patch)?", re.IGNORECASE)


class RealRecipe(BurstRecipe):
    frames: int = Field(14, ge=1, le=100)
    crop: int = Field(56, ge=16, multiple_of=2)  # the side of a frame's planes
    flow: Literal["auto", "builtin", "pwcnet"] = "auto"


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

    def __init__(self, recipe: RealRecipe, job: Job):
        super().__init__(recipe, job, 2, PHASE, 4 * recipe.crop)
        self.flow = load_flow(recipe.flow, job.device)
        recipe.flow = "builtin" if self.flow is builtin_flow else "pwcnet"
        self.metric = "built-in-flow PSNR (dB)" if self.flow is builtin_flow else "AlignedPSNR (dB)"
        scenes: dict[str, list[StoredBurst]] = {}
        bursts = [burst for source in job.data for burst in training_bursts(source)]
        for burst in bursts:  # <scene>_<crop>: crops of one scene overlap, so they stay on one side
            scenes.setdefault(burst.name.partition("_")[0], []).append(burst)
        if len(scenes) < 2:
            scenes = {burst.name: [burst] for burst in bursts}
        bursts, self.validation = set_aside(scenes, self.read, recipe.validation_size, job.reporter)
        job.reporter.note(f"bursts: {len(bursts)} to train on, {len(self.validation)} to validate on")
        self.pool = Pool(bursts, lambda burst, _: self.read(burst), POOL_BURSTS, recipe, job.reporter)

    def read(self, burst: StoredBurst) -> tuple[Tensor, Tensor, Tensor, Colour]:
        """Frames, their samples' positions, the truth, and the phone's colours."""
        frames, truth = torch.from_numpy(burst.read(self.recipe.frames)), torch.from_numpy(burst.read_truth())
        count, _, height, width = frames.shape
        if count < self.recipe.frames or min(height, width) < self.recipe.crop or height % 2 or width % 2:
            raise FileError(
                burst.folder,
                f"needs {self.recipe.frames} frames, of even sides from {self.recipe.crop} px up",
            )
        if truth.shape[1:] != (ZOOM * height, ZOOM * width):
            raise FileError(burst.folder, f"its truth is not {ZOOM} times the size of its frames")
        return frames, align(frames[None], 2, PHASE)[0], truth, burst.colours() or Colour()

    def batch(self, step: int, generator: torch.Generator) -> Batch:
        rng, side, examples = np.random.default_rng(generator.initial_seed()), self.recipe.crop, []
        for frames, positions, truth, _ in self.pool.draw(step, rng):
            y, x = (int(rng.integers(length - side + 1)) for length in frames.shape[2:])
            window = (..., slice(y, y + side), slice(x, x + side))
            moved = positions[window] - 4 * torch.tensor([x, y]).view(2, 1, 1, 1)
            examples.append(
                (frames[window], moved, truth[:, ZOOM * y : ZOOM * (y + side), ZOOM * x : ZOOM * (x + side)])
            )
        return tuple(torch.stack(part) for part in zip(*examples))

    def merge(self, frames: Tensor, positions: Tensor) -> Tensor:
        with autocast(self.job.device):
            if self.job.network:
                return run_custom(self.model, frames, ZOOM // 2)
            merged = self.model(frames, positions, torch.ones_like(frames[..., :1, :1, :1]))[0][-1]
        return F.interpolate(merged, scale_factor=2, mode="bicubic")

    def loss(self, batch: Batch) -> Tensor:
        frames, positions, truth = batch
        result = self.merge(frames, positions)
        errors, defined = aligned_error(result, truth, frames[:, 0], self.flow, power=1)
        return (errors * defined).sum() / defined.sum().clamp(min=1)

    def validate(self) -> float:
        scores = []
        for *tensors, colour in reversed(self.validation):
            frames, positions, truth = (tensor[None].to(self.job.device) for tensor in tensors)
            result = self.merge(frames, positions).clamp(0, 1)
            error, defined = aligned_error(result, truth, frames[:, 0], self.flow)
            scores += [decibels(error.item())] if defined else []
            self.shown = frames[0, 0], result[0], truth[0], colour
        if not scores:
            raise BurstsrError("no validation burst can be scored: each truth is flat, or unlike its frames")
        return fmean(scores)

    def sample(self) -> np.ndarray:
        return comparison(*self.shown)
