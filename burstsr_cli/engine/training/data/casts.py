"""Patches of developed photos: restyled, so that none is learned by heart, and given a cast or none."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from burstsr_cli.engine.colour.angles import angular_error
from burstsr_cli.engine.colour.cast_network import DARKEST
from burstsr_cli.engine.colour.voting import CLIPPED
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ
from burstsr_cli.engine.training.data.wb_patches import Augmentation, hide_box, paint, random_view

LUMINANCE = SRGB_TO_XYZ[1] / SRGB_TO_XYZ[1].sum()
WARM = np.array([0.55, 0, -1])  # how the logarithms of linear sRGB move as a glowing body cools
MAGENTA = np.array([0.5, -0.5, 0.5])
TUNGSTEN_WARMTH = 1.3  # along WARM: a household bulb, shot with the daylight setting
STRONG = 8  # degrees from which a cast counts as strong
MIDDLE_GREY = 0.18
# The shares of pictures with no cast, and with a slight, a warm, a cool and any other strong one.
CAST_SHARES = (0.33, 0.25, 0.3, 0.07, 0.05)
CHART_CAST_SHARES = (0.1, 0.2, 0.3, 0.1, 0.3)  # a chart is shot to find a cast
RECOLOURED = 0.25  # the share of photos whose hues are turned far, so that green grass may stand for dry
IN_CAMERA, PAINTED, MASKED = 0.4, 0.12, 0.1  # shares of the patches
AS_EXPOSED, DIMMED = 0.5, 0.12  # shares that keep their own exposure, and that are made far darker
USUAL_LEVEL = 0.27  # the root mean square of a developed picture's linear light
HUE_JITTER = 0.06
# Close crops make scenes of one colour, which are the ones most easily mistaken for a cast.
PHOTO_VIEWS = Augmentation(smallest_crop=0.2, turn=20, sharp=0.5, sideways=0.3)
THUMBNAIL_VIEWS = Augmentation(smallest_crop=0.6, turn=20, sharp=0.8, sideways=0.3)
TUNGSTEN = np.array([1, 0.49, 0.2])  # a 3200 K lamp in linear sRGB, 29 degrees from grey


def trial_casts(random: np.random.Generator) -> dict[str, np.ndarray]:
    """The gains under which a model is judged: none, 5 degrees in a random direction, and tungsten."""
    way = random.normal(size=3)
    way -= way.mean()
    slight = 1 + way / way.std() * np.tan(np.radians(5))
    return {"untouched": np.ones(3), "slight": slight / slight.max(), "tungsten": TUNGSTEN}


def random_casts(
    count: int, random: np.random.Generator, shares: Sequence[float] = CAST_SHARES
) -> np.ndarray:
    """What grey becomes in each picture, as linear RGB (count, 3) of any length."""

    def uniform(low: float, high: float) -> np.ndarray:
        return random.uniform(low, high, (count, 1))

    def along_daylight(warmth: np.ndarray) -> np.ndarray:
        return warmth * WARM + random.normal(0, 0.05 + 0.07 * np.abs(warmth)) * MAGENTA

    def any_way(degrees: np.ndarray) -> np.ndarray:
        way = random.normal(0, 1, (count, 3)) + random.normal(0, 0.7, (count, 1)) * WARM
        way -= way.mean(1, keepdims=True)
        return way / way.std(1, keepdims=True) * np.radians(degrees)

    kinds = [
        np.zeros((count, 3)),
        any_way(uniform(1.5, STRONG)),
        along_daylight(uniform(0.22, TUNGSTEN_WARMTH)),
        along_daylight(uniform(-0.8, -0.22)),
        any_way(uniform(STRONG, 22)),
    ]
    return np.exp(np.array(kinds)[random.choice(len(kinds), count, p=shares), np.arange(count)])


def is_strong(casts: np.ndarray) -> np.ndarray:
    return angular_error(casts, np.ones(3)) > STRONG


def keeping_grey(saturation: np.ndarray, jitter: float, random: np.random.Generator) -> np.ndarray:
    """Matrices (B, 3, 3) that scale the saturation by (B, 1, 1), shift hues at random, and keep grey."""
    mix = saturation * np.eye(3) + (1 - saturation) * LUMINANCE
    turn = random.normal(0, jitter, mix.shape)
    return mix + turn - turn.mean(2, keepdims=True)


def as_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).float()


def restyle(pixels: Tensor, from_sensor: np.ndarray, random: np.random.Generator) -> Tensor:
    """Linear pixels (B, 3, N) as another photographer might have finished them.

    Those `from_sensor` (B,) are balanced RAW data. They first need sRGB's saturation, an exposure, and the
    small tint that any real picture is left with.
    """
    count, raw = len(pixels), from_sensor[:, None, None]
    each = count, 1, 1
    saturation = np.exp(random.normal(0, 0.17, each) + 0.55 * raw)
    tint = random.normal(0, 0.04, (count, 1)) * WARM + random.normal(0, 0.015, (count, 3))
    matrices = np.exp(tint[..., None] * raw) * keeping_grey(saturation, HUE_JITTER, random)
    pixels = (as_tensor(matrices) @ pixels).clamp_(min=0)

    contrast = np.exp(random.normal(0, 0.12, each) + 0.15 * raw)
    turns = random.normal(0, 0.9, count) * (random.random(count) < RECOLOURED) * ~from_sensor
    about_grey = Rotation.from_rotvec(turns[:, None] * np.ones(3) / np.sqrt(3)).as_matrix()
    logs = as_tensor(contrast * about_grey) @ pixels.add_(DARKEST).log_()
    pixels = logs.exp_().sub_(as_tensor(DARKEST**contrast)).clamp_(min=0)
    brightness = pixels.square().mean((1, 2), keepdim=True).sqrt().numpy()
    exposure = np.exp(random.normal(0, 0.3, each)) * np.where(raw, USUAL_LEVEL / (brightness + 1e-6), 1)
    exposure = np.where(~raw & (random.random(each) < AS_EXPOSED), 1, exposure)
    exposure *= np.where(random.random(each) < DIMMED, random.uniform(0.05, 0.6, each), 1)
    return pixels.mul_(as_tensor(exposure)).clamp_(max=1)


def add_casts(
    pixels: Tensor, casts: np.ndarray, in_camera: np.ndarray, random: np.random.Generator
) -> tuple[Tensor, np.ndarray]:
    """Linear pixels (B, 3, N) under `casts` (B, 3), and the colour that middle grey has taken.

    An editor's cast is a gain on each channel. One made `in_camera` (B,) acts on the sensor's paler colours,
    and before the tone curve, so that it fades in the highlights.
    """
    count, camera = len(pixels), in_camera[:, None, None]
    by_peak = (random.random(count) < 0.5) & ~in_camera
    gains = casts / np.where(by_peak, casts.max(1), casts @ LUMINANCE)[:, None]
    to_sensor = keeping_grey(np.where(camera, random.uniform(0.55, 0.9, (count, 1, 1)), 1), 0, random)
    lighting = np.linalg.inv(to_sensor) @ (to_sensor @ gains[..., None] * to_sensor)
    shoulder = as_tensor(random.uniform(0.4, 0.9, (count, 1, 1)) * camera)

    def relight(shown: Tensor) -> Tensor:
        scene = shown / (1 - shoulder * shown)  # undoes the tone curve, y = x / (1 + shoulder x)
        lit = (as_tensor(lighting) @ scene).clamp_(min=0)
        return (lit / (1 + shoulder * lit)).clamp_(max=1)

    grey = relight(torch.full((count, 3, 1), MIDDLE_GREY))[..., 0].numpy()
    relit = relight(pixels)
    return relit * (relit.amin(1, keepdim=True) < CLIPPED), grey


def random_chart(side: int, random: np.random.Generator) -> np.ndarray:
    """Swatches of many shades, from nearly grey to vivid, (side, side, 3)."""
    cells = random.integers(3, 17, 2)
    shades = random.uniform(0.03, 1, (*cells, 1)) * 10 ** random.uniform(-1.4, 0)
    tints = random.normal(0, 10 ** random.uniform(-2, -0.3), (*cells, 3))
    return cv2.resize(shades * np.exp(tints), (side, side), interpolation=cv2.INTER_NEAREST)


def cast_patches(
    photos: Sequence[np.ndarray],
    from_sensor: np.ndarray,
    side: int,
    chart_share: float,
    random: np.random.Generator,
) -> tuple[Tensor, np.ndarray]:
    """A patch of each linear photo or else a chart, (B, 3, side, side), and its cast, (B, 3); float32."""
    count = len(photos)
    patches = np.empty((count, side, side, 3), np.float32)
    views = [how.model_copy(update={"size": side}) for how in (PHOTO_VIEWS, THUMBNAIL_VIEWS)]
    charts = random.random(count) < chart_share
    for patch, photo, sensor, chart in zip(patches, photos, from_sensor.tolist(), charts):
        patch[:] = random_view(np.asarray(photo, np.float32), views[sensor], random)
        if chart:
            patch[:] = random_chart(side, random)
        elif random.random() < PAINTED:
            paint(patch, np.ones(3), random)
        if random.random() < MASKED:
            hide_box(patch, random, largest=0.6)
    pixels = torch.from_numpy(patches).flatten(1, 2).mT.contiguous()
    voting = pixels.sum(1, keepdim=True) > 0
    in_camera = random.random(count) < IN_CAMERA
    styled = restyle(pixels, from_sensor & ~charts, random)
    casts = random_casts(count, random)
    casts[charts] = random_casts(int(charts.sum()), random, CHART_CAST_SHARES)
    lit, casts = add_casts(styled, casts, in_camera, random)
    return (lit * voting).view(count, 3, side, side), casts
