"""Training the depth denoiser, end to end through its solver's steps."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from burstsr_cli.engine.depth.denoising import denoise
from burstsr_cli.engine.depth.guide import GRID
from burstsr_cli.engine.depth.network import Architecture, DepthNet, Frames
from burstsr_cli.engine.depth.scenes import render_scene
from burstsr_cli.engine.depth.scoring import depth_errors
from burstsr_cli.engine.depth.sensor import draw_sensor
from burstsr_cli.engine.depth.shading import shaded_panels
from burstsr_cli.engine.depth.snapping import NO_OFFER, Choices
from burstsr_cli.engine.depth.survey import survey
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.datasets.depth_pairs import Pair, pair_by_name, read_pair, read_pair_list
from burstsr_cli.engine.formats.depth import DEPTH_SUFFIXES, find_depth_files, in_metres, read_depth
from burstsr_cli.engine.formats.listing import entries
from burstsr_cli.engine.training.data.pool import Pool, set_aside
from burstsr_cli.engine.training.recipe import Recipe
from burstsr_cli.engine.training.task import Batch, Setup, Task

Maps = tuple[np.ndarray, np.ndarray]  # noisy and clean, in metres
Side = Annotated[int, Field(ge=2 * GRID, le=2048, multiple_of=GRID)]
VALIDATION_MAPS = 24
VALIDATION_SIZE = (160, 208)
POOL = 64  # maps in memory
CLEAN_FOLDERS = ("clean", "gt", "truth")


class DepthRecipe(Recipe):
    model: Architecture = Architecture.model_validate({})
    crop: tuple[Side, Side] = (80, 80)  # height and width
    loss: Literal["robust", "squared"] = "robust"


def find_sources(data: list[Path]) -> list[Pair] | list[Path]:
    """A pair list; a noisy and a clean folder, or one that holds both; or else clean maps."""
    if all(path.is_file() and path.suffix.lower() not in DEPTH_SUFFIXES for path in data):
        return [pair for path in data for pair in read_pair_list(path)]
    if len(data) == 1 and data[0].is_dir():
        inside = {path.name.lower(): path for path in entries(data[0])}
        if "noisy" in inside:
            clean = [inside[name] for name in CLEAN_FOLDERS if name in inside]
            if not clean:
                raise FileError(data[0], "holds a 'noisy' folder, and no 'clean' one beside it")
            data = [inside["noisy"], clean[0]]
    if len(data) == 2 and all(path.is_dir() for path in data):
        return list(pair_by_name(*(data[::-1] if data[0].name.lower() in CLEAN_FOLDERS else data)).values())
    return find_depth_files(data)


def read_source(source: Pair | Path) -> np.ndarray:
    """(2, H, W) for a pair or (1, H, W) for a clean map, in metres."""
    if not isinstance(source, Path):
        noisy, clean = read_pair(source)
        if survey(clean).level > 2 * survey(noisy).level:
            raise FileError(source[1], f"is noisier than {source[0]}; the noisy map comes first")
        return np.stack([noisy, clean])
    if not (clean := in_metres(read_depth(source))).any():
        raise FileError(source, "has no readings")
    return clean[None]


def cut(maps: np.ndarray, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """A random window on (N, H, W), perhaps mirrored, that holds a reading. Small maps get a rim of holes."""
    maps = np.pad(maps, [(0, 0), *((0, max(want - have, 0)) for want, have in zip(size, maps.shape[1:]))])
    place = np.unravel_index(rng.choice(np.flatnonzero(maps.all(0))), maps.shape[1:])
    top, left = (
        np.clip(at - rng.integers(n), 0, side - n) for at, n, side in zip(place, size, maps.shape[1:])
    )
    return maps[:, top : top + size[0], left : left + size[1]][..., :: rng.choice([-1, 1])].copy()


def example(maps: np.ndarray | None, size: tuple[int, int], rng: np.random.Generator) -> Maps:
    """Cut from a pair; or cut from a clean map, or else generated, and seen by a random camera."""
    maps = render_scene(rng, *size)[None] if maps is None else cut(maps, size, rng)
    clean = maps[-1]
    if len(maps) == 2:
        return maps[0], clean
    return draw_sensor(rng, float(np.median(clean[clean > 0]))).read(clean, rng), clean


def robust(errors: Tensor) -> Tensor:
    """Of errors in units of the noise: their size, but growing slowly for a pixel on the wrong surface."""
    return 4 * ((errors.square() + 1e-3).sqrt() / 4).log1p()


def choice_loss(choices: Choices, frames: Frames, truth: Tensor) -> Tensor:
    """Cross entropy of whether each offer is nearer the truth, weighed by how much it matters."""
    own, noise, true = (image[choices.places][:, None] for image in (frames.inverse, frames.noise, truth))
    gain = ((own - true).abs() - (choices.values - true).abs()).nan_to_num(0) * (true > 0)
    weights = (gain.abs() / (noise + 0.01 * own)).clamp(max=25).sqrt() * (choices.logits > NO_OFFER)
    # A wrong move does the most harm in a frame whose outlines were right, so such frames count for more.
    item, totals = choices.places[0], weights.new_zeros(len(truth))
    due, offered = (totals.index_add(0, item, part.sum(1)) for part in (weights * (gain > 0), weights))
    weights = weights * (0.2 / (due / (offered + 1) + 0.01)).sqrt()[item, None]
    return F.binary_cross_entropy_with_logits(choices.logits, (gain > 0).float(), weights, reduction="sum")


class DepthTask(Task):
    kind = "depth"
    recipe_type = DepthRecipe
    metric = "share of the error left"
    higher_is_better = False

    recipe: DepthRecipe
    model: DepthNet

    def __init__(self, recipe: DepthRecipe, setup: Setup):
        if setup.init:
            recipe = recipe.model_copy(update={"model": setup.init.build(DepthNet).plan})
        super().__init__(recipe, setup)
        self.architecture = recipe.model.model_dump()
        self.model = DepthNet(**self.architecture)
        self.pool: Pool[Pair | Path, np.ndarray] | None = None
        held: Sequence[np.ndarray | None] = [None]
        if setup.data:
            groups: dict[str, list[Pair | Path]] = {}
            for source in find_sources(setup.data):  # noisy views of one clean map stay together
                groups.setdefault(str(source if isinstance(source, Path) else source[1]), []).append(source)
            sources, held = set_aside(groups, read_source, VALIDATION_MAPS, setup.reporter)
            self.pool = Pool(sources, lambda source, _: read_source(source), POOL, recipe, setup.reporter)
        rng = np.random.default_rng(0)
        self.held_out = [example(held[i % len(held)], VALIDATION_SIZE, rng) for i in range(VALIDATION_MAPS)]

    def batch(self, step: int, generator: torch.Generator) -> Batch:
        rng = np.random.default_rng(generator.initial_seed())
        surveys, truths = [], []
        for maps in self.pool.draw(step, rng) if self.pool else [None] * self.recipe.batch:
            noisy, clean = example(maps, self.recipe.crop, rng)
            surveys.append(frame := survey(noisy))
            known = (clean > 0) & (frame.inverse > 0)
            truths.append(np.divide(frame.distance, clean, out=np.zeros_like(clean), where=known))
        return *Frames.of(surveys), torch.from_numpy(np.stack(truths))[:, None]

    def loss(self, batch: Batch) -> Tensor:
        frames, truth = Frames(*batch[:-1]), batch[-1]
        surface, choices = self.model(frames)
        errors = (surface - truth) / frames.noise * (known := truth > 0)
        if self.recipe.loss == "squared":
            loss = errors.square().mean()
        else:  # the errors' slopes count too: they are what shading and normals show
            across = errors.diff(dim=3) * (known[..., 1:] & known[..., :-1])
            down = errors.diff(dim=2) * (known[:, :, 1:] & known[:, :, :-1])
            loss = robust(errors).mean() + (robust(across).mean() + robust(down).mean()) / 2
        return loss + choice_loss(choices, frames, truth) / truth.numel() if choices else loss

    def validate(self) -> float:
        """The mean error after denoising, over that before."""
        shares = []
        for noisy, clean in self.held_out:
            if (noisy * clean).any() and (before := depth_errors(noisy, clean)["mae_mm"]):
                shares.append(depth_errors(denoise(noisy, model=self.model), clean)["mae_mm"] / before)
        if not shares:
            raise UsageError("the noisy maps are the same as the clean ones")
        return fmean(shares)

    def sample(self) -> np.ndarray:
        rows = [
            shaded_panels({"noisy": noisy, "denoised": denoise(noisy, model=self.model), "truth": clean})
            for noisy, clean in self.held_out[:4]
        ]
        return np.vstack(rows)

    def is_hidden(self, name: str, weight: Tensor) -> bool:
        return super().is_hidden(name, weight) and not name.startswith(("guide.direct", "prior."))
