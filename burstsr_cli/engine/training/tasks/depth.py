"""Training the depth denoiser, end to end through its solver's steps."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from burstsr_cli.engine.depth.denoising import denoise
from burstsr_cli.engine.depth.guide import GRID
from burstsr_cli.engine.depth.losses import choice_loss, surface_loss
from burstsr_cli.engine.depth.network import Architecture, DepthNet, Frames
from burstsr_cli.engine.depth.scenes import draw_scene
from burstsr_cli.engine.depth.scoring import depth_errors
from burstsr_cli.engine.depth.sensor import draw_sensor
from burstsr_cli.engine.depth.shading import shaded_panels
from burstsr_cli.engine.depth.survey import Survey, survey
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.datasets.depth_pairs import (
    CLEAN_NAMES,
    Pair,
    pair_by_name,
    read_pair,
    read_pair_list,
)
from burstsr_cli.engine.formats.depth import DEPTH_SUFFIXES, find_depth_files, in_metres, read_depth
from burstsr_cli.engine.formats.listing import entries
from burstsr_cli.engine.storage.model_files import read_model
from burstsr_cli.engine.training.data.pool import Pool, set_aside
from burstsr_cli.engine.training.recipe import Recipe
from burstsr_cli.engine.training.task import Batch, Setup, Task

Maps = tuple[np.ndarray, np.ndarray]  # noisy and clean, in metres
Side = Annotated[int, Field(ge=2 * GRID, le=2048, multiple_of=GRID)]
VALIDATION_MAPS = 24
VALIDATION_SIZE = (160, 208)
POOL = 128  # views in memory
VIEW = 3  # crops along a view's side; a survey needs more room than a crop has, to tell blotches from shapes
ON_EDGE = 0.6  # share of the crops that are placed on an edge, where there is most to learn


class DepthRecipe(Recipe):
    model: Architecture = Architecture.model_validate({})
    crop: tuple[Side, Side] = (80, 80)  # height and width
    loss: Literal["robust", "squared"] = "robust"
    borrow: str = "none"  # a model whose weights start all parts but the prior; unlike `init`, it may differ


def find_sources(data: list[Path]) -> list[Pair] | list[Path]:
    """A pair list; a noisy and a clean folder, or one that holds both; or else clean maps."""
    if all(path.is_file() and path.suffix.lower() not in DEPTH_SUFFIXES for path in data):
        return [pair for path in data for pair in read_pair_list(path)]
    if len(data) == 1 and data[0].is_dir():
        inside = {path.name.lower(): path for path in entries(data[0])}
        if "noisy" in inside:
            clean = [inside[name] for name in CLEAN_NAMES if name in inside]
            if not clean:
                raise FileError(data[0], "holds a 'noisy' folder, and no 'clean' one beside it")
            data = [inside["noisy"], clean[0]]
    if len(data) == 2 and all(path.is_dir() for path in data):
        return list(pair_by_name(*(data[::-1] if data[0].name.lower() in CLEAN_NAMES else data)).values())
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


def window_on(wanted: np.ndarray, size: tuple[int, int], rng: np.random.Generator) -> tuple[slice, slice]:
    """A random window of this size that holds one of the wanted pixels, if there is any."""
    place = np.unravel_index(rng.choice(np.flatnonzero(wanted)) if wanted.any() else 0, wanted.shape)
    top, left = (np.clip(at - rng.integers(n), 0, side - n) for at, n, side in zip(place, size, wanted.shape))
    return np.s_[top : top + size[0], left : left + size[1]]


def cut(maps: np.ndarray, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """A random window on (N, H, W), perhaps mirrored, that holds a reading. Small maps get a rim of holes."""
    maps = np.pad(maps, [(0, 0), *((0, max(want - have, 0)) for want, have in zip(size, maps.shape[1:]))])
    rows, columns = window_on(maps.min(0) > 0, size, rng)
    return maps[:, rows, columns][..., :: rng.choice([-1, 1])].copy()


def example(maps: np.ndarray | None, size: tuple[int, int], rng: np.random.Generator) -> Maps:
    """Cut from a pair; or cut from a clean map, or else generated, and seen by a random camera."""
    maps = draw_scene(rng, *size)[None] if maps is None else cut(maps, size, rng)
    clean = maps[-1]
    if len(maps) == 2:
        return maps[0], clean
    return draw_sensor(rng, float(np.median(clean[clean > 0]))).read(clean, rng), clean


class View(NamedTuple):
    """A surveyed map, from which several crops are cut."""

    frame: Survey
    truth: np.ndarray  # like `frame.inverse`, and 0 where either map has a hole

    @classmethod
    def of(cls, noisy: np.ndarray, clean: np.ndarray) -> "View":
        frame = survey(noisy)
        known = (clean > 0) & (frame.inverse > 0)
        return cls(frame, np.divide(frame.distance, clean, out=np.zeros_like(clean), where=known))

    def crop(self, size: tuple[int, int], rng: np.random.Generator) -> Batch:
        on_edge = rng.random() < ON_EDGE and self.frame.edges.any()
        window = window_on(self.frame.edges if on_edge else self.truth > 0, size, rng)
        return *Frames.of([self.frame], window), torch.from_numpy(self.truth[window])[None, None]


def borrow_weights(model: DepthNet, lender: str) -> None:
    """Take over each weight that has the same name and shape in the lender, except for the prior's."""
    own = model.state_dict()
    for name, weight in read_model(lender, "depth").weights.items():
        if name in own and own[name].shape == weight.shape and not name.startswith("prior."):
            own[name].copy_(weight)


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
        if recipe.borrow != "none" and not setup.init:
            borrow_weights(self.model, recipe.borrow)
        sources: Sequence[Pair | Path | None] = [None]  # None stands for a generated scene
        held: Sequence[np.ndarray | None] = [None]
        if setup.data:
            groups: dict[str, list[Pair | Path]] = {}
            for source in find_sources(setup.data):  # noisy views of one clean map stay together
                groups.setdefault(str(source if isinstance(source, Path) else source[1]), []).append(source)
            sources, held = set_aside(groups, read_source, VALIDATION_MAPS, setup.reporter)
        self.pool = Pool(sources, self.load_view, POOL, recipe, setup.reporter)
        rng = np.random.default_rng(0)
        self.held_out = [example(held[i % len(held)], VALIDATION_SIZE, rng) for i in range(VALIDATION_MAPS)]

    def load_view(self, source: Pair | Path | None, rng: np.random.Generator) -> View:
        height, width = self.recipe.crop
        maps = None if source is None else read_source(source)
        size = VIEW * height, VIEW * width
        if maps is not None:  # no wider a rim of holes than a crop needs
            size = max(min(size[0], maps.shape[1]), height), max(min(size[1], maps.shape[2]), width)
        return View.of(*example(maps, size, rng))

    def batch(self, step: int, generator: torch.Generator) -> Batch:
        rng = np.random.default_rng(generator.initial_seed())
        crops = [view.crop(self.recipe.crop, rng) for view in self.pool.draw(step, rng)]
        return tuple(map(torch.cat, zip(*crops)))

    def loss(self, batch: Batch) -> Tensor:
        frames, truth = Frames(*batch[:-1]), batch[-1]
        surface, choices = self.model(frames)
        loss = surface_loss(surface, frames, truth, squared=self.recipe.loss == "squared")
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
        return super().is_hidden(name, weight) and not name.startswith(("guide.direct", "prior.", "tuner."))
