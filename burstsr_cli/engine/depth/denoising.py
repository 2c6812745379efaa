"""Cleaning one depth map."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch

from burstsr_cli.engine.depth.filling import fill_holes
from burstsr_cli.engine.depth.guide import GRID
from burstsr_cli.engine.depth.network import DepthNet, Frames
from burstsr_cli.engine.depth.outlines import is_ragged
from burstsr_cli.engine.depth.sparse import clean_scattered, find_scattered
from burstsr_cli.engine.depth.survey import Survey, survey
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.depth import NO_READING, flaw, readings
from burstsr_cli.engine.runtime.devices import compute_map, pick_device
from burstsr_cli.engine.storage.model_files import ModelFile, default_model, find_model, load_model

TILE = 512  # pixels, without the margin; the system would have to clear fresh memory for larger ones
MARGIN = 56  # a reading's pull fades fast: with this much, tiles are off by a twentieth of the noise at most
TILE_BYTES_A_PIXEL = 700
MAX_STRENGTH = 100


def find_denoiser(model: str | Path | None = None) -> Path:
    """A bundled model, a model file or a training run; by default the config's, or else the bundled one."""
    return find_model(model or default_model("depth"))


def prepare_denoiser(file: ModelFile, device: torch.device) -> DepthNet:
    return file.build(DepthNet).to(device)


def load_denoiser(model: str | Path | None = None, device: str | torch.device = "auto") -> DepthNet:
    return load_model(find_denoiser(model), "depth", prepare_denoiser, pick_device(device))


def spans(length: int, tile: int, margin: int) -> list[tuple[slice, slice, slice]]:
    """For each tile along one axis: what it reads, what it yields, and where that lies in what it reads."""
    count = max(1, round(length / tile))
    size = -(-length // (count * GRID)) * GRID
    result = []
    for start in range(0, length, size):
        first, end = max(start - margin, 0), min(start + size, length)
        result.append((slice(first, end + margin), slice(start, end), slice(start - first, end - first)))
    return result


@torch.inference_mode()
def solve(
    net: DepthNet, frame: Survey, strength: float = 1, tile: int = TILE, ragged: bool = False
) -> np.ndarray:
    """The clean inverse depth."""
    if net.plan.line_search:  # it compares the energy of the whole frame
        tile = max(frame.inverse.shape)
    margin, device = min(-(-net.reach // GRID) * GRID, MARGIN), net.log_gains.device
    tiles = [tuple(zip(*sides)) for sides in product(*(spans(n, tile, margin) for n in frame.inverse.shape))]

    def clean(read: tuple[slice, slice]) -> np.ndarray:
        return net(Frames.of([frame], read).to(device), strength, ragged)[0][0, 0].cpu().numpy()

    result, bytes_each = np.empty_like(frame.inverse), TILE_BYTES_A_PIXEL * (tile + 2 * margin) ** 2
    surfaces = compute_map(clean, [read for read, _, _ in tiles], device, bytes_each)
    for surface, (_, yielded, within) in zip(surfaces, tiles):
        result[yielded] = surface[within]
    return np.where(result > 0, result, frame.inverse)


def clean_inverse(net: DepthNet, frame: Survey, strength: float, keep_outlines: bool) -> np.ndarray:
    """By the model, and where readings lie too far apart for it, by local planes."""
    ragged = not keep_outlines and is_ragged(frame)
    if not ragged:
        frame = replace(frame, edges=frame.strays)
    valid = frame.inverse > 0
    scattered = find_scattered(valid)
    any_dense = (valid != scattered).any()
    inverse = solve(net, frame, strength, ragged=ragged) if any_dense else frame.inverse.copy()
    if scattered.any():
        inverse[scattered] = clean_scattered(frame.inverse, scattered, strength)
    return inverse


def denoise(
    depth: np.ndarray,
    *,
    strength: float = 1,
    fill: bool = False,
    keep_outlines: bool = False,
    invalid: float | Sequence[float] = (),
    model: str | Path | DepthNet | None = None,
    device: str | torch.device = "auto",
) -> np.ndarray:
    """Clean (H, W) depth, of integers or floats in any unit. The result has the same shape, type and unit.

    Holes (0 or less, 65535 or 65.535, nan, infinity, and the `invalid` values) keep their value unless `fill`
    is set. `strength` weighs the prior: 0 changes nothing, and more than 1 smooths more. Ragged outlines are
    straightened unless `keep_outlines` is set. A sparse map needs 32 readings, or it stays as it is. `model`
    is a name, a path or a loaded model.
    """
    depth = np.asarray(depth)
    if cause := flaw(depth):
        raise UsageError(cause)
    check_strength(strength)
    net = model if isinstance(model, DepthNet) else load_denoiser(model, device)
    frame = survey(readings(depth, invalid))
    inverse = clean_inverse(net, frame, strength, keep_outlines) if strength else frame.inverse
    if fill:
        inverse = fill_holes(inverse)
    changed = inverse != frame.inverse
    values = frame.distance / inverse[changed].astype(np.float64)
    if depth.dtype.kind != "f":  # a reading must not round to a hole
        values = np.clip(np.rint(values), 1, np.iinfo(depth.dtype).max)
        for mark in sorted(np.append(invalid, NO_READING), reverse=True):
            values[values == mark] += -1 if mark > 1 else 1
    result = depth.copy()
    result[changed.reshape(depth.shape)] = values
    return result


def check_strength(strength: float) -> None:
    if not 0 <= strength <= MAX_STRENGTH:
        raise UsageError(f"the strength must be from 0 to {MAX_STRENGTH}, not {strength}")
