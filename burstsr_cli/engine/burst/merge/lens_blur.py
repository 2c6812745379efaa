"""Measuring how much softer a lens is than those that the network undoes, and undoing the rest.

Editors do this to a mosaic, and not to a linear DNG, so a merge would otherwise look softer than one frame.
"""

import math
from itertools import product

import cv2
import numpy as np

from burstsr_cli.engine.burst.merge.frames import CLIPPED, Frame
from burstsr_cli.engine.runtime.parallel import thread_map

# Blurs are a Gaussian's sigma, in pixels of a frame.
ORDINARY = 0.66  # what `edge_blurs` reads for sharp photos through the lens that the network undoes
LEAST, MOST = 0.4, 0.8  # less is lost in the scatter between scenes; more is defocus or shake, and would ring
SHARPEST = 20  # the percentile of edges that stands for the lens: the others are soft in the scene itself
FEWEST_EDGES = 300  # for that percentile to be steady
CONTRAST, OVER_NOISE = 1.5, 20  # of an edge: its sides' ratio, and its height over the noise
PLATEAU = 0.25  # of that height: the most that the light changes in the next step on either side
MOST_ROWS = 1500  # that are measured, for each phase of the pattern
STEPS = 12  # of Richardson and Lucy's method: more draw halos
DEEPEST = 0.75  # of the darkest pixel nearby, so that an edge that was sharp already gets no dark line
PEDESTAL = 0.01  # of the frame's mean: added, so that the noise round black is left alone
SAFELY_UNCLIPPED = 0.9  # of white
TILE, MARGIN = 224, 12  # pixels of a frame: a tile's steps then stay in the processor's cache


def blur_from_steepness(share: np.ndarray) -> np.ndarray:
    """Of an edge that makes this `share` of the rise over three diagonal steps in the middle one."""
    blurs = np.linspace(2, 0.2, 37)
    return np.interp(share, [math.erf(0.5 / blur) / math.erf(1.5 / blur) for blur in blurs], blurs)


def blurs_along(line: list[np.ndarray]) -> np.ndarray:
    """Of the clear edges that six successive samples of a `line` cross in their middle."""
    rise = line[4] - line[1]
    tall = np.abs(rise) > OVER_NOISE * np.median(np.abs(line[3][::5, ::5] - line[2][::5, ::5]))
    samples = np.stack([each[tall] for each in line])
    steps = np.diff(samples, axis=0) / rise[tall]
    dark, bright = np.sort(samples[[1, 4]], axis=0)
    clear = (bright > CONTRAST * dark) & (bright < CLIPPED) & (np.abs(steps[[0, 4]]).max(0) < PLATEAU)
    return blur_from_steepness(steps[2, clear & (steps[2] >= steps[[1, 3]].max(0))])


def edge_blurs(frame: Frame) -> np.ndarray:
    """Along the diagonals that are all green, which every pattern has."""
    mosaic, pattern, period = frame.visible.float().numpy(), frame.visible_pattern, len(frame.pattern)
    rows, columns = max(mosaic.shape[0] - period - 6, 1), max(mosaic.shape[1] - period - 12, 1)
    stride, blurs = period * math.ceil(rows / period / MOST_ROWS), []
    for top, left, way in product(range(period), range(6, 6 + period), (1, -1)):
        line = [(top + k, left + way * k) for k in range(6)]
        if all(pattern[y % period, x % period] == 1 for y, x in line):
            blurs.append(
                blurs_along([mosaic[y : y + rows : stride, x : x + columns : period] for y, x in line])
            )
    return np.concatenate(blurs)


def find_lens_blur(frame: Frame) -> float:
    """What the network leaves of the frame's blur. 0 if that is little, or if too few edges tell."""
    blurs = edge_blurs(frame)
    if len(blurs) < FEWEST_EDGES:
        return 0
    left = math.sqrt(max(np.percentile(blurs, SHARPEST) ** 2 - ORDINARY**2, 0))
    return min(left, MOST) if left >= LEAST else 0


def deconvolved(light: np.ndarray, sigma: float) -> np.ndarray:
    """Richardson and Lucy's method, which keeps a star's light."""
    estimate, size = light.copy(), (2 * math.ceil(3 * sigma) + 1,) * 2
    for _ in range(STEPS):
        estimate *= cv2.GaussianBlur(light / cv2.GaussianBlur(estimate, size, sigma), size, sigma)
    return np.maximum(estimate, DEEPEST * cv2.erode(light, np.ones(size, np.uint8)))


def undo_lens_blur(image: np.ndarray, frame: Frame, blur: float, scale: int, ceiling: float) -> None:
    """In place, in a merge (H, W, 3) on this `frame`. Colours keep their ratios, and what clips is left."""
    pedestal = PEDESTAL * max(frame.level(), 1e-4)
    light = cv2.transform(image, np.array([[0.25, 0.5, 0.25]]))
    light = np.add(light.clip(0, out=light), pedestal, out=light)
    side, margin = TILE * scale, MARGIN * scale

    def sharpen_tile(corner: tuple[int, int]) -> None:
        top, left = (max(start - margin, 0) for start in corner)
        around = light[top : corner[0] + side + margin, left : corner[1] + side + margin]
        gain = (deconvolved(around, blur * scale) / around)[corner[0] - top :, corner[1] - left :]
        tile = image[corner[0] : corner[0] + side, corner[1] : corner[1] + side]
        brightest = np.maximum(np.maximum(tile[..., 0], tile[..., 1]), tile[..., 2]).clip(min=pedestal)
        # Nothing is pushed into clipping or out of it, since that changes its colour.
        room = SAFELY_UNCLIPPED * ceiling / brightest
        tile *= np.where(room > 1, np.minimum(gain[:side, :side], room), 1)[..., None]

    list(thread_map(sharpen_tile, list(product(range(0, len(image), side), range(0, image.shape[1], side)))))
