"""The picture that `wb` writes: a developed one as it was but for the cast, and a sensor's data as sRGB."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from burstsr_cli.engine.colour.correcting import corrected, developed_gains
from burstsr_cli.engine.colour.methods import Method
from burstsr_cli.engine.colour.voting import clipping_level
from burstsr_cli.engine.formats.camera.pipeline import develop
from burstsr_cli.engine.formats.linear import Photo, developed_photo
from burstsr_cli.engine.formats.pictures.profiles import SRGB
from burstsr_cli.engine.formats.pictures.reading import Picture, to_depth
from burstsr_cli.engine.formats.pictures.tags import Exif, read_exif
from burstsr_cli.engine.formats.pictures.writing import FORMAT_OF, kept_format

SAMPLED_SIDE = 512  # enough of a photo to find where it clips


def without_cast(picture: Picture) -> tuple[Picture, np.ndarray]:
    """A developed picture as `wb` corrects it by default, and the gains that did it."""
    photo = developed_photo(picture, picture.profile or SRGB)
    to_srgb = photo.colour.to_srgb
    estimate = Method()(photo.image, photo.white, photo.masks, developed=True, to_srgb=to_srgb)
    gains = developed_gains(estimate.illuminant, 1, to_srgb)
    return corrected(picture, gains), gains


def result_suffix(path: Path, photo: Photo) -> str:
    if not (photo.developed and photo.picture):
        return ".png"
    kept = kept_format(photo.picture)
    return path.suffix if FORMAT_OF.get(path.suffix.lower()) == kept else f".{kept}"


def with_depth(picture: Picture, bits: int) -> Picture:
    alpha = None if picture.alpha is None else to_depth(picture.alpha, bits)
    return replace(picture, pixels=to_depth(picture.pixels, bits), alpha=alpha)


def raw_exif(path: Path) -> Exif:
    with path.open("rb") as file:
        return read_exif(file)


def finished_picture(path: Path, photo: Photo, gains: np.ndarray, suffix: str) -> Picture:
    """The `photo` from `path` with these gains, for a file of this `suffix`. A new TIFF gets 16 bits."""
    picture, as_tiff = photo.picture, FORMAT_OF[suffix.lower()] == "tif"
    if photo.developed and picture:
        deepen = as_tiff and picture.format != "tif" and picture.pixels.dtype == np.uint8
        picture = with_depth(picture, 16) if deepen else picture
        if picture.pixels.dtype != np.uint8 and not picture.profile:  # it would pass for a sensor's data
            picture = replace(picture, profile=SRGB)
        return corrected(picture, gains)

    step, bits = max(1, min(photo.image.shape[:2]) // SAMPLED_SIDE), 16 if as_tiff else 8
    white = clipping_level(photo.image[::step, ::step], photo.white)
    pixels = develop(photo.image, replace(photo.colour, gains=gains), None, bits, white)
    return with_depth(Picture(pixels, photo.alpha, SRGB, picture.exif if picture else raw_exif(path)), bits)
