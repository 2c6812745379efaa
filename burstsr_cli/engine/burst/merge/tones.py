"""Giving a burst's developed frames one tone curve: a phone picks a new one for each, as a bracket does."""

import statistics
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import CLIPPED, Frame
from burstsr_cli.engine.burst.motion.pyramid import KNOT
from burstsr_cli.engine.formats.camera.look import MIN_BRACKET
from burstsr_cli.engine.runtime.grids import pixel_grid, read_at

MOST_BLOCKS = 6000  # more would not make a curve of so few knots any surer
LEAST_BLOCKS = 24
KNOTS = 12  # of a curve, spread evenly over the roots of the values that the frames have
STIFFNESS = 2  # a bend of the curve costs as much as this many blocks that are as far off
PULL_TO_PLAIN = 0.02  # and its distance from a plain gain, as many blocks
ROUNDS = 5  # of reweighting, by which things that moved lose their say
OUTLIER = 2  # times the median misfit
UNSEEN = 0.002  # in roots: half a step of 8 bits
NEARLY_CLIPPED = 0.9  # a block's mean from which on some of its samples are likely to be clipped
LEAST_SLOPE = 0.2  # so that what the reference crushes to black is not lost from the other frames too
ROOT_OF_HALF = np.sqrt(
    np.nan_to_num(np.arange(1 << 16, dtype=np.uint16).view(np.float16)).clip(0), dtype="f4"
)

Curve = tuple[np.ndarray, np.ndarray]  # roots of light: points of the source, and what each becomes


def usual_gain(gains: Sequence[float]) -> float:
    """How much brighter than the reference a bracket's middle frame is. For any other burst, 1."""
    middle = 1 / statistics.median_low(gains)
    return middle if middle >= MIN_BRACKET else 1


def block_colours(frame: Frame) -> Tensor:
    """(3, rows, columns): each colour's mean in the blocks round the flow's knots. Grey has one colour."""
    corners = [frame.visible[None, y::2, x::2] for y in (0, 1) for x in (0, 1)]
    rows, columns = frame.picture.height // KNOT, frame.picture.width // KNOT
    means = torch.cat([F.avg_pool2d(corner.float(), KNOT // 2)[:, :rows, :columns] for corner in corners])
    if frame.grey:
        return means.mean(0, keepdim=True)
    colours = torch.from_numpy(frame.visible_pattern.ravel())
    return torch.stack([means[colours == colour].mean(0) for colour in range(3)])


def paired_blocks(own: Tensor, reference: Tensor, flow: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The `block_colours` of a frame, and the reference's at the same places in the scene: (3, blocks)."""
    rows, columns = own.shape[1:]
    x, y = pixel_grid(rows, columns, own.device) + flow[:, :rows, :columns] / KNOT
    seen = ((x > -0.25) & (x < columns - 0.75) & (y > -0.25) & (y < rows - 0.75)).flatten().nonzero()[:, 0]
    seen = seen[:: 1 + len(seen) // MOST_BLOCKS]
    theirs = read_at(reference[None], x.flatten()[None, None, seen], y.flatten()[None, None, seen])
    return own.flatten(1)[:, seen].numpy(), theirs[0, :, 0].numpy()


def fit_curve(source: np.ndarray, target: np.ndarray, gain: float) -> Curve | None:
    """The curve from `source` to `target / gain`, both light of the same blocks. None if it is a plain gain.

    The difference of their roots is fitted against their mean, so that neither one's noise bends the curve.
    """
    clear = np.maximum(source, target) < NEARLY_CLIPPED
    if clear.sum() < LEAST_BLOCKS:
        return None
    before, after = (np.sqrt(light[clear].clip(0), dtype=float) for light in (source, target / gain))
    middle, change = (before + after) / 2, after - before
    knots = np.linspace(middle.min(), middle.max() + UNSEEN, KNOTS)
    shares = (1 - abs(middle[:, None] - knots) / (knots[1] - knots[0])).clip(0)
    bends = np.diff(np.eye(KNOTS), 2, axis=0)
    prior = STIFFNESS * bends.T @ bends + PULL_TO_PLAIN * np.eye(KNOTS)
    changes = np.zeros(KNOTS)
    for _ in range(ROUNDS):
        misfit = abs(change - shares @ changes)
        weighted = shares.T / (1 + (misfit / (OUTLIER * np.median(misfit) + UNSEEN)) ** 2)
        changes = np.linalg.solve(weighted @ shares + prior, weighted @ change)
    if abs(shares @ changes).max() < UNSEEN:
        return None
    before = np.maximum.accumulate((knots - changes / 2).clip(1e-4))
    after = LEAST_SLOPE * before + np.maximum.accumulate((knots + changes / 2 - LEAST_SLOPE * before).clip(0))
    # Below the darkest block it runs to black, and above the brightest it keeps its last gain.
    return np.array([0, *before, 2 * before[-1] + 1]), np.array([0, *after, (2 + 1 / before[-1]) * after[-1]])


def apply_curves(frame: Frame, curves: Sequence[Curve | None]) -> None:
    """In place, by a table over all float16 values. What was clipped stays so."""
    unclipped = ROOT_OF_HALF**2 < CLIPPED
    for (y, x), colour in np.ndenumerate(frame.pattern):
        if curve := curves[0 if frame.grey else colour]:
            light = np.interp(ROOT_OF_HALF, *curve) ** 2
            table = np.where(unclipped, light.clip(max=1), 1).astype(np.float16)
            samples = frame.mosaic.numpy()[y::2, x::2]
            samples[...] = table.take(samples.view(np.uint16))


def even_tones(frames: Sequence[Frame], flows: Sequence[Tensor], gains: Sequence[float]) -> None:
    """Change `frames` (the reference first) so that each, times its gain, has the reference's tones.

    A bracket's reference is its darkest frame, whose tones nobody wants. It first gets the middle frame's.
    """
    reference = block_colours(frames[0])
    if usual_gain(gains) > 1:
        index = gains.index(statistics.median_low(gains))
        middle, darkest = paired_blocks(block_colours(frames[index]), reference, flows[index])
        apply_curves(frames[0], [fit_curve(*pair, 1 / gains[index]) for pair in zip(darkest, middle)])
        reference = block_colours(frames[0])
    for frame, flow, gain in list(zip(frames, flows, gains))[1:]:
        own, theirs = paired_blocks(block_colours(frame), reference, flow)
        apply_curves(frame, [fit_curve(*pair, gain) for pair in zip(own, theirs)])
