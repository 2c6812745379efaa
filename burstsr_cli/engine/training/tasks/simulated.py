"""The `challenge` and `handheld` tasks: bursts are made from photos on the training device, at every step."""

from pathlib import Path
from statistics import fmean
from typing import ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from burstsr_cli.engine.burst.motion.affine import align, realign
from burstsr_cli.engine.burst.scoring.metrics import BORDER, inner
from burstsr_cli.engine.burst.synthesis import handheld
from burstsr_cli.engine.burst.synthesis.camera import ChallengeOptions, Options
from burstsr_cli.engine.burst.synthesis.single import make_bursts, random_crop
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.camera.pipeline import Colour
from burstsr_cli.engine.formats.datasets.photos import find_photos
from burstsr_cli.engine.reports.sheet import decibels
from burstsr_cli.engine.runtime.random import Dice, seeded
from burstsr_cli.engine.training.data import views
from burstsr_cli.engine.training.data.lettering import add_signs
from burstsr_cli.engine.training.data.pool import Pool, set_aside
from burstsr_cli.engine.training.losses import EDGE, PENALTIES, log_error
from burstsr_cli.engine.training.task import Batch, Setup
from burstsr_cli.engine.training.tasks.burst import BurstRecipe, BurstTask, comparison

POOL_PHOTOS = 256
TILE_MARGIN = 16  # room to turn a view; with it, Zurich's 448 px photos still need no enlarging
EARLY_STAGES_WEIGHT = 0.1
VALIDATION_SIDE, LEAST_VALIDATION_BURSTS = 384, 4

# Inductor cannot lower these. They still run inside the step's CUDA graph.
eager_align, eager_realign = torch.compiler.disable(align), torch.compiler.disable(realign)


class SimulatedRecipe(BurstRecipe):
    synthesis: Options
    loss: Literal["log_mse", "l1", "l2", "charbonnier"] = "log_mse"
    loss_border: int = Field(0, ge=0)  # pixels that the last three leave out on each side
    loss_clamp: bool = False  # clip the result to 0..1 first, as some published networks are trained
    short_share: float = Field(0.15, ge=0, le=1)  # of bursts, cut to fewer frames
    lettering_share: float = Field(0.13, ge=0, le=1)  # of photos, with signs drawn on them


class ChallengeRecipe(SimulatedRecipe):
    synthesis: ChallengeOptions = Field({}, validate_default=True)
    true_motion: bool = False  # in training; validation always estimates it


class HandheldRecipe(SimulatedRecipe):
    synthesis: handheld.VariedOptions = Field({}, validate_default=True)


class SimulatedTask(BurstTask):
    metric = "PSNR (dB)"
    phase: ClassVar[float]
    recipe: SimulatedRecipe

    def __init__(self, recipe: SimulatedRecipe, setup: Setup):
        options = recipe.synthesis = recipe.synthesis.plain() if setup.network else recipe.synthesis
        if options.scale not in (2, 4) or options.size % 8 or options.planes < 8 or options.size <= 2 * EDGE:
            raise UsageError("synthesis: scale must be 2 or 4, and size a multiple of 8, from 64 up")
        if 2 * recipe.loss_border >= options.size:
            raise UsageError(f"a loss_border of {recipe.loss_border} leaves nothing of {options.size} px")
        super().__init__(recipe, setup, options.scale, self.phase, options.size)
        self.static = not setup.network
        self.open_data()

    def unused_keys(self) -> set[str]:
        for_ours = {"short_share", "true_motion"} if self.setup.network else set()
        return (
            super().unused_keys() | for_ours | ({"loss_border"} if self.recipe.loss == "log_mse" else set())
        )

    def open_data(self) -> None:
        recipe, setup, options = self.recipe, self.setup, self.recipe.synthesis
        self.tile = options.crop + TILE_MARGIN
        groups: dict[str, list[Path]] = {}
        for source in setup.data:
            for photo in find_photos(source, "train"):
                groups.setdefault(photo.relative_to(source.parent).as_posix(), []).append(photo)
        checked = options.plain().model_copy(update={"size": VALIDATION_SIDE})
        photos, held = set_aside(
            groups,
            lambda path: views.load_patch(path, checked.crop, np.random.default_rng(0)),
            recipe.validation_size,
            setup.reporter,
        )
        setup.reporter.note(f"photos: {len(photos)} to train on, {len(held)} to validate on")
        self.pool = Pool(photos, self.load, POOL_PHOTOS, recipe, setup.reporter)
        self.validation = []
        for number in range(max(len(held), min(LEAST_VALIDATION_BURSTS, recipe.validation_size))):
            generator = seeded(number)
            made = make_bursts(
                random_crop(held[number % len(held)], checked.crop, generator), generator, checked
            )
            colour = Colour(made.gains[0].numpy(), made.matrices[0].inverse().numpy())
            self.validation.append((made.frames, made.camera_positions, made.truth, colour))

    def load(self, path: Path, rng: np.random.Generator) -> np.ndarray:
        patch = views.load_patch(path, self.tile, rng)
        if rng.random() < self.recipe.lettering_share:
            return add_signs(views.random_window(patch, self.tile + 128, rng), rng)
        return patch

    def batch(self, step: int, generator: torch.Generator) -> Batch:
        options, rng = self.recipe.synthesis, np.random.default_rng(generator.initial_seed())
        tiles = views.cut_tiles(self.pool.draw(step, rng), self.tile, rng, self.setup.device)
        made = make_bursts(views.random_views(tiles, options.crop, generator), generator, options)
        usable = self.usable_frames(generator) * made.usable
        return made.frames, usable, made.camera_positions, made.blurred, made.truth

    def usable_frames(self, generator: torch.Generator) -> Tensor:
        """(B, N, 1, 1, 1): 0 for the frames that a short burst goes without."""
        dice, frames = Dice(generator, self.recipe.batch), self.recipe.synthesis.frames
        count = torch.where(
            dice.chance(self.recipe.short_share, 1), dice.uniform(1, frames, 1).floor(), frames
        )
        return (torch.arange(frames, device=dice.device) < count).float()[..., None, None, None]

    def estimates_motion(self) -> bool:
        return False

    def merge(self, frames: Tensor, usable: Tensor, positions: Tensor) -> list[Tensor]:
        """The result, after the early stages' images if the network is ours and is training."""
        scale, estimate = self.recipe.synthesis.scale, self.estimates_motion() and not self.setup.network
        if estimate:
            positions = eager_align(frames, scale, self.phase)
        with self.precision():
            if self.setup.network:
                return [self.caller(frames, scale)]
            return self.model(frames, positions, usable, eager_realign if estimate else None)[0]

    def error_weight(self, result: Tensor) -> Tensor | float:
        return 1.0

    def error(self, result: Tensor, truth: Tensor) -> Tensor:
        return result - truth

    def penalty(self, error: Tensor) -> Tensor:
        if self.recipe.loss == "log_mse":
            return log_error(error)
        return PENALTIES[self.recipe.loss](inner(error, self.recipe.loss_border)).mean()

    def loss(self, batch: Batch) -> Tensor:
        frames, usable, positions, blurred, truth = batch
        *early, result = self.merge(frames, usable, positions)
        result = result.clamp(0, 1) if self.recipe.loss_clamp else result
        weight = self.error_weight(result.detach()) if self.recipe.loss == "log_mse" else 1.0
        guidance = sum(self.penalty((image - blurred) * weight) for image in early)
        return self.penalty(self.error(result, truth) * weight) + EARLY_STAGES_WEIGHT * guidance

    def validate(self) -> float:
        scores = []
        for *tensors, colour in reversed(self.validation):
            frames, positions, truth = (tensor.to(self.setup.device) for tensor in tensors)
            result = self.merge(frames, torch.ones_like(frames[..., :1, :1, :1]), positions)[-1]
            border = min(BORDER, min(truth.shape[2:]) // 4)  # a stored set's bursts may be small
            scores.append(decibels(inner(result.clamp(0, 1) - truth, border).square().mean().item()))
            self.shown = frames[0, 0], result[0], truth[0], colour
        return fmean(scores)

    def sample(self) -> np.ndarray:
        return comparison(*self.shown)


class ChallengeTask(SimulatedTask):
    recipe_type = ChallengeRecipe
    phase = 0.0
    recipe: ChallengeRecipe

    def estimates_motion(self) -> bool:
        return not (self.recipe.true_motion and self.model.training)


class HandheldTask(SimulatedTask):
    recipe_type = HandheldRecipe
    phase = handheld.PHASE

    def error_weight(self, result: Tensor) -> Tensor:
        """Errors count as they would after a gamma curve, so that the dark parts get their share."""
        return 0.4 * (F.avg_pool2d(result, 3, 1, 1, count_include_pad=False).clamp(min=0) + 0.002).rsqrt()
