"""Giving a burst's developed frames one tone curve: a phone picks a new one for each, as a bracket does."""

import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import CLIPPED, Frame
from burstsr_cli.engine.burst.motion.pyramid import KNOT
from burstsr_cli.engine.burst.motion.tracking import Track
from burstsr_cli.engine.formats.camera.look import MIN_BRACKET
from burstsr_cli.engine.runtime.devices import compute_map
from burstsr_cli.engine.runtime.grids import pixel_grid, read_at

MOST_BLOCKS = 6000  # more would not make a curve of so few knots any surer
LEAST_BLOCKS = 24
KNOTS = 12  # of a curve, spread evenly over the roots of the values that the frames have
STIFFNESS = 2  # a bend of the curve costs as much as this many blocks that are as far off
PULL_TO_PLAIN = 0.02  # and its distance from a plain gain, as many blocks
ROUNDS = 5  # of reweighting, by which things that moved lose their say
OUTLIER = 2  # times the median misfit
UNSEEN = 0.002  # in roots: half a step of 8 bits
NEARLY_CLIPPED = 0.9  # from here on, noise and sharpening are cut off at white
LEAST_SLOPE = 0.2  # so that what the reference crushes to black is not lost from the other frames too
DISTINCT_EXPOSURES = 1.5  # between the means of the darkest and the brightest frame of a bracket
THUMBNAIL_SIDE = 12  # px, at which a hand's shake no longer matters
SAMPLED_PIXELS, QUANTILES = 400_000, 500
SAME_SCENE = 0.8  # the least correlation of two unaligned thumbnails, given the same tones
ROOT_OF_HALF = np.sqrt(
    np.nan_to_num(np.arange(1 << 16, dtype=np.uint16).view(np.float16)).clip(0), dtype="f4"
)

Curve = tuple[np.ndarray, np.ndarray]  # roots of light: points of the source, and what each becomes


def usual_gain(gains: Sequence[float]) -> float:
    """How much brighter than the reference a bracket's middle frame is. For any other burst, 1."""
    middle = 1 / statistics.median_low(gains)
    return middle if middle >= MIN_BRACKET else 1


def planes_by_colour(frame: Frame) -> list[list[Tensor]]:
    """For each colour, the planes of the mosaic that have it. Grey has one colour."""
    planes: list[list[Tensor]] = [[] for _ in range(1 if frame.grey else 3)]
    for (y, x), colour in np.ndenumerate(frame.visible_pattern):
        planes[0 if frame.grey else colour].append(frame.visible[y::2, x::2])
    return planes


def block_colours(frame: Frame) -> Tensor:
    """(colours, rows, columns): the means of the blocks round the flow's knots; NaN where a sample clips."""
    rows, columns = frame.picture.height // KNOT, frame.picture.width // KNOT

    def means(plane: Tensor) -> Tensor:
        samples = plane[None].float()
        return F.avg_pool2d(samples.masked_fill_(samples >= CLIPPED, math.nan), KNOT // 2)[0, :rows, :columns]

    return torch.stack([torch.stack(list(map(means, own))).mean(0) for own in planes_by_colour(frame)])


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


def even_tones(reference: Frame, tracks: Mapping[Frame, Track]) -> None:
    """Change the tracked frames so that each, times its gain, has the tones of the `reference`."""
    wanted = block_colours(reference)

    def even(frame: Frame) -> None:
        own, theirs = paired_blocks(block_colours(frame), wanted, tracks[frame].flow.cpu())
        apply_curves(frame, [fit_curve(*pair, tracks[frame].gain) for pair in zip(own, theirs)])

    list(compute_map(even, list(tracks), torch.device("cpu")))


def look_alike(a: Frame, b: Frame) -> bool:
    """Whether they have their light and dark in the same places, whatever their curves."""
    step = 1 + 2 * (min(a.visible.shape) // (32 * THUMBNAIL_SIDE))  # odd, to meet every colour
    small = [F.adaptive_avg_pool2d(x.visible[None, ::step, ::step].float(), THUMBNAIL_SIDE) for x in (a, b)]
    darker, brighter = sorted(
        (image.flatten().clamp(min=0).sqrt() for image in small), key=lambda x: float(x.sum())
    )
    with_its_tones = brighter.sort().values[darker.argsort().argsort()]
    return a.grey == b.grey and bool(torch.stack([with_its_tones, brighter]).corrcoef()[0, 1] > SAME_SCENE)


def quantiles(frame: Frame) -> np.ndarray:
    """(colours, `QUANTILES`), from samples all over the frame."""
    step = 1 + math.isqrt(frame.visible.numel() // SAMPLED_PIXELS)
    samples = [own[0][::step, ::step].float().numpy() for own in planes_by_colour(frame)]
    return np.array([np.quantile(some, np.linspace(0.002, 0.998, QUANTILES)) for some in samples])


def match_histograms(frame: Frame, wanted: Frame) -> None:
    """Give `frame` the tones of another, up to one gain, at which its brightest tones stay as they are."""
    source, target = quantiles(frame), quantiles(wanted)
    clear = np.flatnonzero(np.maximum(source, target).max(0) < NEARLY_CLIPPED)
    if len(clear) >= LEAST_BLOCKS:
        brightest = clear[-len(clear) // 10 :]
        gain = float((target[:, brightest].sum() + 1e-6) / (source[:, brightest].sum() + 1e-6))
        apply_curves(frame, [fit_curve(*pair, gain) for pair in zip(source, target)])


def even_bracket(frames: Sequence[Frame]) -> None:
    """Give a bracket's frames the middle one's tones, each through its neighbour. This needs no alignment.

    A camera's curve falls on another part of the scene in each, so as they come no gain makes two alike.
    """
    levels = {frame: float(frame.visible[::7, ::7].float().mean()) for frame in frames}
    order = sorted(frames, key=levels.__getitem__)
    if not order or levels[order[-1]] <= DISTINCT_EXPOSURES * levels[order[0]]:
        return
    middle = len(order) // 2
    for frame in order:  # after compression, what has clipped lies anywhere near white
        if levels[frame] > DISTINCT_EXPOSURES * levels[order[0]] and look_alike(frame, order[middle]):
            frame.mosaic.masked_fill_(frame.mosaic >= NEARLY_CLIPPED, 1)
    for outwards in order[middle:], order[middle::-1]:
        wanted = outwards[0]
        for frame in outwards[1:]:
            if look_alike(frame, wanted):
                match_histograms(frame, wanted)
                wanted = frame
