"""Any photo as linear RGB: a sensor's data (camera RAW, linear PNG or TIFF), or a developed picture."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ, Colour
from burstsr_cli.engine.formats.camera.raw import LINEAR_WHITE, RAW_SUFFIXES, read_linear
from burstsr_cli.engine.formats.pictures.profiles import SRGB, Profile
from burstsr_cli.engine.formats.pictures.reading import PHOTO_SUFFIXES, Picture, read_picture, to_depth

LINEAR_SUFFIXES = PHOTO_SUFFIXES | RAW_SUFFIXES

Encoding = Literal["auto", "linear", "srgb"]


@dataclass(frozen=True)
class Photo:
    image: np.ndarray  # (H, W, 3) linear RGB, upright, with black at 0; uint16 or float32
    white: float = 1  # where it clips
    colour: Colour = field(default_factory=Colour)  # a camera's own gains, and the way to sRGB
    picture: Picture | None = None  # as read, with its levels applied if it is developed; None for RAW
    developed: bool = False  # it is exposed and balanced already, and not in a sensor's colours

    @property
    def to_xyz(self) -> np.ndarray | None:
        """The matrix from `image`'s RGB, if the file tells what its colours are."""
        daylight = self.colour.daylight
        return None if daylight is None else SRGB_TO_XYZ @ self.colour.to_srgb / daylight

    @property
    def alpha(self) -> np.ndarray | None:
        return self.picture.alpha if self.picture else None

    @property
    def masks(self) -> list[np.ndarray]:
        """Its own, if it has one: False where it is more than half transparent."""
        return [] if self.alpha is None else [self.alpha > self.alpha.max() / 2]


def is_developed(picture: Picture, encoding: Encoding, black: float | None) -> bool:
    """A sensor's data has more than 8 bits, and either a black level or no profile."""
    if encoding != "auto":
        return encoding == "srgb"
    if picture.pixels.dtype == np.uint8 or picture.format == "heic":
        return True
    return picture.profile is not None and not black


def full_scale(pixels: np.ndarray) -> float:
    return 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max


def stored_levels(pixels: np.ndarray) -> np.ndarray:
    """Every value of the integer type of `pixels`, from 0 to 1."""
    return np.linspace(0, 1, int(full_scale(pixels)) + 1)


def developed_photo(picture: Picture, profile: Profile) -> Photo:
    rgb = picture.rgb if picture.pixels.dtype.kind == "u" else to_depth(picture.rgb, 16)
    image = cv2.LUT(rgb, to_depth(profile.to_linear(stored_levels(rgb)), 16))
    return Photo(image, LINEAR_WHITE, Colour(to_srgb=profile.to_srgb, daylight=np.ones(3)), picture, True)


def with_levels(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    """Stretched, so that `black` to `white` is the type's full range."""
    stretch = full_scale(pixels) / (white - black)
    return cv2.addWeighted(pixels, stretch, pixels, 0, -black * stretch)


def read_photo(
    path: Path, encoding: Encoding = "auto", black: float | None = None, white: float | None = None
) -> Photo:
    """`black` and `white` are in the file's own counts."""
    if path.suffix.lower() in RAW_SUFFIXES:
        image, colour = read_linear(path, black)
        return Photo(image, LINEAR_WHITE, colour)
    picture = read_picture(path)
    pixels, developed, black = picture.pixels, is_developed(picture, encoding, black), black or 0
    floating = pixels.dtype.kind == "f"
    if floating:
        np.nan_to_num(pixels, copy=False, posinf=0, neginf=0)
    white = white or (max(1, float(pixels.max())) if floating and not developed else full_scale(pixels))
    if black >= white:
        raise FileError(path, f"the black level, {black:g}, is not below the white level, {white:g}")

    if developed:
        if (black, white) != (0, full_scale(pixels)):
            picture = replace(picture, pixels=with_levels(pixels, black, white))
        if encoding == "srgb" and picture.profile and picture.profile.is_linear:  # the user knows better
            picture = replace(picture, profile=SRGB)
        return developed_photo(picture, picture.profile or SRGB)
    if pixels.dtype == np.uint8:
        table = to_depth((np.arange(256) - black) / (white - black), 16)
        return Photo(cv2.LUT(picture.rgb, table), LINEAR_WHITE, picture=picture)
    lowering = np.column_stack([np.eye(3), [-black] * 3])
    image = cv2.transform(picture.rgb, lowering) if black else picture.rgb
    return Photo(image, white - black, picture=picture)
