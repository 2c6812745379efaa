"""Crops of panoramas, and the perceptual measure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from burstsr_cli.engine.calib import perception, rendering
from burstsr_cli.engine.calib.camera import Camera
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.library.layouts import (
    ANY,
    Array,
    Form,
    as_array,
    for_each,
    public,
    split_pictures,
)
from burstsr_cli.engine.runtime.arguments import checked

if TYPE_CHECKING:
    from torch import Tensor

Measured: TypeAlias = "float | np.ndarray | Tensor"


@public(rendering.crop)
def crop(panorama: Array, camera: Camera | Sequence[Camera]) -> Array:
    """A view of a panorama. A list of cameras of one size gives a batch of views."""
    panoramas, form = split_pictures(panorama, "panorama", ANY)
    cameras = [camera] if isinstance(camera, Camera) else camera
    if len({(each.width, each.height) for each in cameras}) != 1:
        raise UsageError("the cameras of a batch must have one size")
    count = max(len(panoramas), len(cameras))
    pairs = zip(for_each(panoramas, count, "panorama"), for_each(cameras, count, "camera"))
    views = [rendering.crop(np.ascontiguousarray(picture), view) for picture, view in pairs]
    return replace(form, batched=form.batched or not isinstance(camera, Camera)).pictures(views)


@public(perception.measure)
def measure(parameter: str, value: ArrayLike, error: ArrayLike) -> Measured:
    """How visible a calibration error is. Numbers give a float, arrays an array, and tensors a tensor."""
    (values, first), (errors, second) = as_array(value, "value"), as_array(error, "error")
    result, place = perception.measure(parameter, values, errors), first or second
    return Form(place).figures([result]) if place else result


@checked
def pitch_measure(value: ArrayLike, error: ArrayLike) -> Measured:
    """`measure` for the horizon's midpoint, in image heights above the centre."""
    return measure("pitch", value, error)


@checked
def roll_measure(value: ArrayLike, error: ArrayLike) -> Measured:
    """`measure` for roll, in degrees."""
    return measure("roll", value, error)


@checked
def hfov_measure(value: ArrayLike, error: ArrayLike) -> Measured:
    """`measure` for the effective horizontal field of view, in degrees."""
    return measure("hfov", value, error)


@checked
def distortion_measure(value: ArrayLike, error: ArrayLike) -> Measured:
    """`measure` for the spherical model's xi."""
    return measure("distortion", value, error)
