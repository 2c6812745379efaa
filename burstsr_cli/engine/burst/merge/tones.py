"""Giving a burst's developed frames one tone curve: a phone picks a new one for each, as a bracket does."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import CLIPPED, Frame
from burstsr_cli.engine.burst.motion.pyramid import KNOT
from burstsr_cli.engine.burst.motion.tracking import Track
from burstsr_cli.engine.runtime.devices import compute_map

PATCH = 6  # px a side
FLAT = 50  # the percentile of contrast at which a patch counts half
MOST_PATCHES = 6000  # more would not make a curve of so few knots any surer
LEAST_PAIRS = 24
KNOTS = 12  # of a curve, spread evenly over the roots of the values that the frames have
STIFFNESS = 10  # a bend of the curve costs as much as this many patches that are as far off
PULL_TO_PLAIN = 0.02  # and its distance from a plain gain, as many patches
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


def planes_by_colour(frame: Frame) -> list[list[Tensor]]:
    """For each colour, the planes of the mosaic that have it. Grey has one colour."""
    planes: list[list[Tensor]] = [[] for _ in range(1 if frame.grey else 3)]
    for (y, x), colour in np.ndenumerate(frame.visible_pattern):
        planes[0 if frame.grey else colour].append(frame.visible[y::2, x::2])
    return planes


def patches_at(frame: Frame, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the patches with these corners: each colour's mean (colours, patches), and their contrast in roots.

    A colour of which any sample clips is white.
    """
    pattern, offsets = frame.visible_pattern * (not frame.grey), np.arange(0, PATCH, 2)
    samples: list[list[np.ndarray]] = [[] for _ in range(pattern.max() + 1)]
    for (row, column), colour in np.ndenumerate(pattern):
        rows, columns = (at + (phase - at) % 2 + offsets[:, None] for at, phase in ((y, row), (x, column)))
        samples[colour].append(frame.visible.numpy()[rows[:, None], columns].reshape(-1, len(y)))
    colours = [np.concatenate(own, dtype=np.float32).clip(0) for own in samples]
    means = [np.where(own.max(0) < CLIPPED, own.mean(0), 1) for own in colours]
    return np.array(means), np.mean([np.sqrt(own).std(0) for own in colours], axis=0)


def paired_patches(frame: Frame, reference: Frame, flow: np.ndarray) -> tuple[np.ndarray, ...]:
    """The colours of patches all over `frame`, the reference's at the same places, and a weight for each.

    Only flat ones count: in the others, a slip of the motion or a softer frame would pass for another tone.
    """
    height, width = frame.picture.height - PATCH, frame.picture.width - PATCH
    step = max(PATCH // 2, math.isqrt(height * width // MOST_PATCHES))
    y, x = np.mgrid[:height:step, :width:step].reshape(2, -1)
    dx, dy = np.rint(flow[:, (y + PATCH // 2) // KNOT, (x + PATCH // 2) // KNOT]).astype(int)
    seen = (y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width)
    seen |= not seen.any()
    own, own_contrast = patches_at(frame, y[seen], x[seen])
    theirs, their_contrast = patches_at(
        reference, (y + dy)[seen].clip(0, height), (x + dx)[seen].clip(0, width)
    )
    contrast = own_contrast + their_contrast
    return own, theirs, 1 / (1 + (contrast / (np.percentile(contrast, FLAT) + UNSEEN)) ** 4)


def fit_curve(
    source: np.ndarray, target: np.ndarray, gain: float, weights: np.ndarray | float = 1
) -> Curve | None:
    """The curve from `source` to `target / gain`, both light of the same places. None if it is a plain gain.

    The difference of their roots is fitted against their mean, so that neither one's noise bends the curve.
    """
    clear = np.maximum(source, target) < NEARLY_CLIPPED
    if clear.sum() < LEAST_PAIRS:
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
        weighted = (
            shares.T
            * np.broadcast_to(weights, clear.shape)[clear]
            / (1 + (misfit / (OUTLIER * np.median(misfit) + UNSEEN)) ** 2)
        )
        changes = np.linalg.solve(weighted @ shares + prior, weighted @ change)
    if abs(shares @ changes).max() < UNSEEN:
        return None
    before = np.maximum.accumulate((knots - changes / 2).clip(1e-4))
    after = LEAST_SLOPE * before + np.maximum.accumulate((knots + changes / 2 - LEAST_SLOPE * before).clip(0))
    # Below the darkest patch it runs to black, and above the brightest it keeps its last gain.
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

    def even(frame: Frame) -> None:
        own, theirs, weights = paired_patches(frame, reference, tracks[frame].flow.cpu().numpy())
        apply_curves(frame, [fit_curve(*pair, tracks[frame].gain, weights) for pair in zip(own, theirs)])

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
    if len(clear) >= LEAST_PAIRS:
        brightest = clear[-len(clear) // 10 :]
        gain = float((target[:, brightest].sum() + 1e-6) / (source[:, brightest].sum() + 1e-6))
        apply_curves(frame, [fit_curve(*pair, gain) for pair in zip(source, target)])


def even_bracket(frames: Sequence[Frame], chosen: Frame | None = None) -> None:
    """Give a bracket's frames the tones of the `chosen` or else the middle one, each through its neighbour.

    A camera's curve falls on another part of the scene in each, so as they come no gain makes two alike.
    This comes before aligning, which it helps.
    """
    levels = {frame: frame.level() for frame in frames}
    order = sorted(frames, key=levels.__getitem__)
    if not order or levels[order[-1]] <= DISTINCT_EXPOSURES * levels[order[0]]:
        return
    middle = order.index(chosen) if chosen else len(order) // 2
    for frame in order:  # after compression, what has clipped lies anywhere near white
        if levels[frame] > DISTINCT_EXPOSURES * levels[order[0]] and look_alike(frame, order[middle]):
            frame.mosaic.masked_fill_(frame.mosaic >= NEARLY_CLIPPED, 1)
    for outwards in order[middle:], order[middle::-1]:
        wanted = outwards[0]
        for frame in outwards[1:]:
            if look_alike(frame, wanted):
                match_histograms(frame, wanted)
                wanted = frame
