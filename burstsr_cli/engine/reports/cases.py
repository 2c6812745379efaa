"""The images that get pictured: which ones, what is shown of each, and crops of that for a figure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.images import encode_rgb
from burstsr_cli.engine.reports.pictures import side_by_side

FOCUS_SIDE = 96
CROP_SIDE = 384  # a smaller crop is enlarged by whole pixels, or a PDF reader would smooth it
OUTLINE = (255, 60, 60)


class Region(NamedTuple):
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Panel:
    caption: str
    picture: np.ndarray  # (H, W, 3), 8-bit RGB
    scores: str = ""


@dataclass(frozen=True)
class Case:
    panels: list[Panel]
    focus: Region | None = None  # where to look first


def choose_cases(worst_first: Sequence[str], worst: int, typical: int, best: int) -> dict[str, list[str]]:
    """The names to picture, by group. Typical are those about the median. In a small set, groups overlap."""
    start = max(0, (len(worst_first) - typical + 1) // 2)
    groups = {
        "worst": worst_first[:worst],
        "typical": worst_first[start : start + typical],
        "best": worst_first[::-1][:best],
    }
    return {group: list(names) for group, names in groups.items() if names}


def telling_region(pictures: Sequence[np.ndarray], border: int) -> Region:
    """The square, inside the border, where the pictures differ most from one another."""
    spread = np.std(pictures, 0, dtype=np.float32).sum(2)[border : -border or None, border : -border or None]
    side = min(FOCUS_SIDE, *spread.shape)
    sums = cv2.integral(spread, sdepth=cv2.CV_64F)
    windows = sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]
    top, left = np.unravel_index(windows.argmax(), windows.shape)
    return Region(int(left) + border, int(top) + border, side, side)


def parse_crop(text: str) -> tuple[str, Region | None]:
    """`NAME`, or `NAME:X,Y,W,H`."""
    if found := re.fullmatch(r"(.+):\s*(\d+)[, ]+(\d+)[, ]+([1-9]\d*)[,x ]+([1-9]\d*)\s*", text):
        return found[1], Region(*map(int, found.groups()[1:]))
    return text, None


def file_stem(caption: str) -> str:
    """A name that every file system and LaTeX's \\includegraphics take."""
    return re.sub(r"[^\w-]+", "-", caption).strip("-")[:60] or "_"


def crop_files(name: str, case: Case, region: Region | None) -> dict[str, bytes]:
    """PNGs by file name: each panel's crop, all in a row, and the last panel whole, with an outline."""
    whole = case.panels[-1].picture.copy()
    height, width = whole.shape[:2]
    x, y, w, h = region = region or case.focus or Region(0, 0, width, height)
    if x + w > width or y + h > height:
        raise UsageError(f"--crop leaves {name}, which is {width} x {height} px")
    zoom = max(1, CROP_SIDE // max(w, h))
    crops = {
        panel.caption: panel.picture[y : y + h, x : x + w].repeat(zoom, 0).repeat(zoom, 1)
        for panel in case.panels
    }
    cv2.rectangle(whole, region, OUTLINE, max(1, width // 200))
    pictures = {
        f"{index}-{file_stem(caption)}": crop for index, (caption, crop) in enumerate(crops.items(), 1)
    }
    pictures |= {"row": side_by_side(crops), "whole": whole}
    folder = f"{file_stem(name)}_{x}_{y}_{w}x{h}"
    return {f"{folder}/{stem}.png": encode_rgb(picture, ".png") for stem, picture in pictures.items()}
