"""Developing and scoring, which need no model, and no torch."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from burstsr_cli.engine.burst.scoring import protocols
from burstsr_cli.engine.burst.scoring.metrics import BORDER
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.camera import pipeline
from burstsr_cli.engine.formats.camera.pipeline import Colour
from burstsr_cli.engine.library.layouts import (
    PLANES,
    RGB,
    Array,
    Companion,
    companions,
    for_each,
    public,
    split_pictures,
)


class Score(NamedTuple):
    """Floats, or for a batch an array or a tensor of them."""

    psnr: Any
    ssim: Any
    metric: str


def check_colour(colour: Colour) -> None:
    shapes = colour.gains.shape, colour.to_srgb.shape
    if (
        shapes != ((3,), (3, 3))
        or not (colour.gains > 0).all()
        or not np.isfinite(colour.to_srgb * colour.gains).all()
    ):
        raise UsageError("a Colour has three gains above 0, and a finite 3 x 3 matrix")


@public(pipeline.develop)
def develop(
    image: Array,
    colour: Colour | Sequence[Colour],
    exposure: float | None = None,
    bits: int = 8,
    white: float = 1,
) -> Array:
    """A finished sRGB picture from linear camera RGB. A batch takes one `colour`, or one for each."""
    images, form = split_pictures(image, "image", RGB)
    colours = for_each([colour] if isinstance(colour, Colour) else colour, len(images), "colour")
    for each in colours:
        check_colour(each)
    if bits not in (8, 16) or not 0 < white < math.inf or not 0 <= (exposure or 0) < math.inf:
        raise UsageError("bits is 8 or 16, and white and exposure are above 0")
    if not all(math.isfinite(each.sum(dtype=np.float32)) for each in images):
        raise UsageError("the image must be finite")
    return form.pictures([pipeline.develop(*pair, exposure, bits, white) for pair in zip(images, colours)])


@public(protocols.score)
def score(
    prediction: Array,
    truth: Companion,
    first_frame: Companion | None = None,
    *,
    border: int = BORDER,
    flow: str | Path = "auto",
    device: str = "auto",
) -> Score:
    """PSNR and SSIM. A batch gives one of each for every picture."""
    predictions, form = split_pictures(prediction, "prediction", RGB)
    truths = for_each(split_pictures(truth, "truth", RGB)[0], len(predictions), "truth")
    frames = companions(first_frame, "first_frame", PLANES, len(predictions))
    scores = [
        protocols.score(*each, border=border, flow=flow, device=device)
        for each in zip(predictions, truths, frames)
    ]
    if not form.batched:
        return Score(*scores[0])
    psnr, ssim, metrics = zip(*scores)
    return Score(form.figures(psnr), form.figures(ssim), metrics[0])
