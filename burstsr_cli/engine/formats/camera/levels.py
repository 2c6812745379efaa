"""From a sensor's counts to light: where black lies, and where the sensor clips."""

from dataclasses import dataclass

import numpy as np
from PIL.ExifTags import Base as Tag

from burstsr_cli.engine.formats.camera.tags import FLOATING_POINT, Tags, numbers

LOSSY_JPEG = 34892  # LibRaw rescales such DNGs, and those of floats, so their own levels no longer hold
LOWEST_CEILING = 0.6  # of the stated range; no camera is known to clip further below its stated white
SAMPLES_LOOKED_AT = 250_000  # of each colour, in the search for a plateau
MIN_PLATEAU = 12  # of the samples looked at; fewer are hot pixels
PLATEAU_WINDOW = 0.02  # of the range, on either side of the brightest samples
PLATEAU_REACH = 4  # standard deviations, which hold all of a plateau's samples
PLATEAU_PILE = 3  # how many times more samples a plateau has than a band as wide just under it
PLATEAU_QUIET = 0.6  # of the noise in bright unclipped parts; a white wall has more noise than they
NOISE_BLOCK = 8  # samples a side
MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class Black:
    """In counts: a `tile` (rows, columns, planes) that repeats, plus offsets by row and by column."""

    tile: np.ndarray
    by_row: np.ndarray | None = None
    by_column: np.ndarray | None = None

    @property
    def highest(self) -> float:
        return float(sum(part.max() for part in (self.tile, self.by_row, self.by_column) if part is not None))


def stated_black(tags: Tags, shape: tuple[int, ...], lost: tuple[int, int]) -> Black | None:
    """A DNG's black for (H, W, planes) samples that lack the active area's first `lost` rows and columns.

    LibRaw drops fractions, keeps only the mean of the offsets, and loses the tile's phase with the edge.
    """
    rescaled = FLOATING_POINT in numbers(tags, Tag.SampleFormat) or LOSSY_JPEG in numbers(
        tags, Tag.Compression
    )
    if rescaled or not tags.keys() & {Tag.BlackLevel, Tag.BlackLevelDeltaV, Tag.BlackLevelDeltaH}:
        return None
    values = numbers(tags, Tag.BlackLevel, 0)
    rows, columns = numbers(tags, Tag.BlackLevelRepeatDim, (1, 1)).astype(int)
    if values.size % (rows * columns):  # some writers state a tile, and give one value for each plane
        rows = columns = 1
    tile = np.roll(values.reshape(rows, columns, -1), (-lost[0], -lost[1]), (0, 1))[..., : shape[2]]
    by_row, by_column = (
        numbers(tags, code)[skip : skip + size].reshape(size).astype(np.float32) if code in tags else None
        for code, skip, size in zip((Tag.BlackLevelDeltaV, Tag.BlackLevelDeltaH), lost, shape)
    )
    return Black(tile, by_row, by_column)


def linearise(counts: np.ndarray, black: Black, white: float) -> np.ndarray:
    """(H, W, planes) counts as float32, with black at 0 and white at 1."""
    samples = counts.astype(np.float32)
    period, width = len(black.tile), counts.shape[1]
    for phase, blacks in enumerate(black.tile.astype(np.float32)):
        level = np.resize(blacks, (width, blacks.shape[1]))
        if black.by_column is not None:
            level = level + black.by_column[:, None]
        if black.by_row is not None:
            level = level + black.by_row[phase::period, None, None]
        samples[phase::period] -= level
        samples[phase::period] /= np.float32(white) - level
    return samples


def bright_noise(plane: np.ndarray, under: float) -> float:
    """The noise, in counts, of the smoother among the brightest blocks that stay `under` a level."""
    rows, columns = (side // NOISE_BLOCK for side in plane.shape)
    grid = plane[: rows * NOISE_BLOCK, : columns * NOISE_BLOCK].reshape(rows, NOISE_BLOCK, -1, NOISE_BLOCK)
    blocks = grid.swapaxes(1, 2).reshape(-1, NOISE_BLOCK, NOISE_BLOCK)
    blocks = blocks[blocks.max((1, 2)) < under].astype(np.float32)
    if not len(blocks):
        return 0
    brightness = blocks.mean((1, 2))
    brightest = blocks[brightness >= np.percentile(brightness, 75)]
    twists = np.diff(np.diff(brightest, axis=1), axis=2) / 2  # blind to slopes, and to upright or level edges
    return float(np.percentile(MAD_TO_DEVIATION * np.median(abs(twists), (1, 2)), 25))


def find_plateau(planes: list[np.ndarray], black: float, white: float) -> float | None:
    """The count from which one colour's samples are clipped, if they pile up below the stated `white`.

    `planes` are regular grids of that colour's counts. Left there, such highlights develop as magenta.
    """
    step = max(1, round((sum(plane.size for plane in planes) / SAMPLES_LOOKED_AT) ** 0.5))
    values = np.concatenate([plane[::step, ::step].ravel() for plane in planes]).astype(np.float32)
    values = values[values > black + (LOWEST_CEILING - 0.1) * (white - black)]
    if len(values) < MIN_PLATEAU or min(planes[0].shape) < NOISE_BLOCK:
        return None
    # Samples at the stated white are hot pixels, unless they outnumber the pile under them.
    lower, at_white = values[values < white], np.count_nonzero(values >= white)
    if len(lower) < MIN_PLATEAU:
        return None
    top = np.partition(lower, -MIN_PLATEAU)[-MIN_PLATEAU]
    pile = lower[abs(lower - top) <= PLATEAU_WINDOW * (white - black)]
    level = float(np.median(pile))
    spread = MAD_TO_DEVIATION * float(np.median(abs(pile - level)))
    reach = PLATEAU_REACH * spread + 1
    on_it = np.count_nonzero(abs(lower - level) <= reach)
    under_it = np.count_nonzero(abs(lower - (level - 2 * reach)) < reach)
    if on_it < 2 * MIN_PLATEAU or on_it < PLATEAU_PILE * np.maximum(under_it, at_white):
        return None
    if level < black + LOWEST_CEILING * (white - black):
        return None
    return level - reach if spread < PLATEAU_QUIET * bright_noise(planes[0], level - reach) else None


def colour_places(pattern: np.ndarray | None, planes: int) -> list[list[tuple[slice, slice, int]]]:
    """For each colour, the regular grids on which its samples lie in an (H, W, planes) array."""
    if pattern is None:
        return [[np.s_[:, :, plane]] for plane in range(planes)]
    rows, columns = pattern.shape
    return [[np.s_[y::rows, x::columns, 0] for y, x in np.argwhere(pattern == colour)] for colour in range(3)]


def raise_clipped(
    samples: np.ndarray,
    counts: np.ndarray,
    pattern: np.ndarray | None,
    black: float,
    white: float,
    linear_limit: float | None,
) -> np.ndarray:
    """Set every clipped one of the (H, W, planes) `samples` to 1, and give each colour's true ceiling.

    A colour clips at its plateau, or else at the maker's `linear_limit`, unless it goes on to `white`.
    """
    ceilings = []
    for places in colour_places(pattern, samples.shape[2]):
        planes = [counts[place] for place in places]
        limit = find_plateau(planes, black, white)
        if limit is None and linear_limit and np.count_nonzero(planes[0] >= white) < MIN_PLATEAU:
            limit = linear_limit
        if limit is not None:
            for place, plane in zip(places, planes):
                samples[place][plane >= limit] = 1
        ceilings.append(1 if limit is None else (limit - black) / (white - black))
    return np.array(ceilings, np.float32)
