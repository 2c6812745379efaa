"""Small camera bursts as DNG files, with a known scene."""

from datetime import datetime, timedelta

import cv2
import numpy as np
import tifffile
from PIL.ExifTags import Base as Tag
from skimage.data import astronaut

from burstsr_cli.engine.formats.camera import dng
from burstsr_cli.engine.formats.camera.exif import Shot
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ
from burstsr_cli.engine.formats.pictures.srgb import srgb_to_linear

BLACK, WHITE = 512, 16383
GAINS = np.array([2.0, 1.0, 1.6])
XYZ_TO_CAMERA = (
    np.diag(1 / GAINS)
    @ np.array([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0, 0.3, 0.7]])
    @ np.linalg.inv(SRGB_TO_XYZ)
)
NOON = datetime(2026, 5, 1, 12)


def scene(height=96, width=112, top=40, left=120):
    """Linear camera RGB at twice the mosaic's size."""
    photo = astronaut()[top : top + 2 * height, left : left + 2 * width]
    return (srgb_to_linear(photo / 255) * 0.7 / GAINS).astype(np.float32)


def expose(truth, shift=(0, 0), degrees=0, order="RGGB", noise=0.005, blur=0.8, seed=0):
    height, width = truth.shape[0] // 2, truth.shape[1] // 2
    move = 2 * cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    move[:, 2] += 2 * np.array(shift) + 0.5
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    seen = cv2.warpAffine(
        cv2.GaussianBlur(truth, (0, 0), blur), move, (width, height), None, flags, cv2.BORDER_REFLECT
    )
    mosaic = np.empty((height, width), np.float32)
    for (y, x), colour in zip(np.ndindex(2, 2), order):
        mosaic[y::2, x::2] = seen[y::2, x::2, "RGB".index(colour)]
    return mosaic + noise * np.random.default_rng(seed).standard_normal(mosaic.shape, np.float32)


def shaken(truth, count=5, reach=3, **options):
    shifts = np.random.default_rng(1).uniform(-reach, reach, (count, 2)) * (np.arange(count) > 0)[:, None]
    return [expose(truth, shift, seed=k, **options) for k, shift in enumerate(shifts)]


def save(path, mosaic, order="RGGB", blacks=(BLACK,) * 4, after=None, seconds=0, model="", tags=None):
    """`after` is the time in seconds past noon."""
    black = np.tile(np.reshape(blacks, (2, 2)), mosaic.shape)[: mosaic.shape[0], : mosaic.shape[1]]
    counts = np.rint(black + mosaic * (WHITE - black)).clip(0, WHITE).astype(np.uint16)
    time = None if after is None else NOON + timedelta(seconds=after)
    shot = Shot(
        path, mosaic.shape, "Test", model, lens="35 mm", time=time, seconds=seconds, f_number=2, iso=400
    )
    layout = {
        33422: (1, bytes("RGB".index(colour) for colour in order)),
        Tag.BlackLevelRepeatDim: (3, (2, 2)),
        Tag.BlackLevel: (4, tuple(blacks)),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        all_tags = dng.colour_tags(XYZ_TO_CAMERA, GAINS) | dng.shot_tags(shot) | layout | (tags or {})
        dng.write_mosaic_dng(file, counts, BLACK, WHITE, all_tags)


def save_all(folder, mosaics, **options):
    for index, mosaic in enumerate(mosaics):
        save(folder / f"IMG_{index + 8}.dng", mosaic, **options)
    return folder


def read_merged(path):
    """A merged DNG's linear camera RGB, (H, W, 3) with white at 1."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        above, below = page.tags.valueof(Tag.BaselineExposure, (0, 1))
        white = np.ravel(page.tags[Tag.WhiteLevel].value)[0]
        return page.asarray().astype(float) / white * 2 ** (above / below)


def psnr(image, truth, border=0):
    inner = np.s_[border : len(truth) - border, border : truth.shape[1] - border]
    return -10 * np.log10(np.mean((image[inner] - truth[inner]) ** 2))
