"""Merging bursts, and making them."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from burstsr_cli.engine.burst.merge import api
from burstsr_cli.engine.burst.merge.loading import load_merger
from burstsr_cli.engine.burst.synthesis import single
from burstsr_cli.engine.burst.synthesis.single import Kind, Synthetic
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.library.layouts import (
    PLANES,
    RGB,
    Array,
    Form,
    as_array,
    channels_lead,
    public,
    split_pictures,
)
from burstsr_cli.engine.library.models import Model, Module, evaluating
from burstsr_cli.engine.reporting import QUIET, Reporter

# A camera's stated white level can lie this far under its real one. More is a wrong scale, not clipped light.
MAX_OVERSHOOT = 1.25
ROUNDING = 1e-3


def split_bursts(frames: Any) -> tuple[list[np.ndarray], Form]:
    """Each burst as mosaics (N, H, W), planes (N, 4, h, w) or pictures (N, H, W, 3)."""
    array, place = as_array(frames, "frames")
    if not array.size or array.ndim not in (3, 4, 5):
        raise UsageError(
            f"frames are (N, H, W), (N, C, H, W), (N, H, W, C) or a batch of five axes, not {array.shape}"
        )
    first = place is not None
    if array.ndim > 3 and (pictures_first := channels_lead(array.shape, RGB, first)) is not None:
        array, first = np.moveaxis(array, -3, -1) if pictures_first else array, pictures_first
    elif array.ndim > 3 and channels_lead(array.shape, PLANES, True) is False:
        array = np.moveaxis(array, -1, -3)
    batched = array.ndim == 5
    return list(array) if batched else [array], Form(place, batched, first)


def kind_for(model: Any, asked: Kind | None, burst: np.ndarray, device: str) -> Any:
    """The kind of burst that the model is for. A network of the user's gets the frames as they are."""
    purpose = None if model is None else load_merger("handheld", model, device).purpose
    if purpose is None:
        return asked or ("challenge" if isinstance(model, Module) else "handheld")
    in_colour, planes = burst.shape[3:] == RGB, burst.ndim == 4 and burst.shape[3:] != RGB
    if purpose == "developed" and asked == "handheld" and in_colour:  # it serves demosaicked RAW frames too
        return asked
    if asked not in (None, purpose) or (purpose == "developed" and planes):
        name = model if isinstance(model, str | Path) else "this model"
        raise UsageError(f"{name} is for {purpose} bursts, and not for {asked or 'RAW'} ones")
    return purpose


def check_white(bursts: list[np.ndarray], reporter: Reporter) -> None:
    peak = max(float(burst.max()) for burst in bursts) if bursts[0].dtype.kind == "f" else 1
    if peak > MAX_OVERSHOOT:
        raise UsageError(f"frames must be finite, with black at 0 and white at 1; these reach {peak:.3g}")
    if peak > 1 + ROUNDING:
        say = logging.getLogger("burstsr").warning if reporter is QUIET else reporter.note
        say(f"the frames reach {peak:.3g}, and what is over 1 counts as clipped")


@public(api.merge)
def merge(
    frames: Array,
    *,
    kind: Kind | None = None,
    scale: int | None = None,
    reference: int | None = None,
    bayer: str | None = "RGGB",
    keep_fringes: bool = False,
    fast: bool = False,
    model: Model = None,
    device: str = "auto",
    reporter: Reporter = QUIET,
) -> Array:
    """Merge a burst, or a batch (B, N, 4, h, w). An array gives (H, W, 3), and a tensor (3, H, W).

    `kind` is by default the one that `model` is for, and without a model `handheld`.
    """
    bursts, form = split_bursts(frames)
    check_white(bursts, reporter)
    with evaluating(model) as model_used:
        one = partial(
            api.merge,
            kind=kind_for(model_used, kind, bursts[0], device),
            scale=scale,
            reference=reference,
            bayer=bayer,
            keep_fringes=keep_fringes,
            fast=fast,
            model=model_used,
            device=device,
            reporter=reporter,
        )
        return form.pictures([one(burst) for burst in bursts])


@public(single.synthesise)
def synthesise(photo: Array, kind: Kind = "challenge", seed: int = 0, **options: Any) -> Synthetic[Array]:
    """A noisy burst and its truth. Photo i of a batch gets `seed + i`; `colour` and `meta` are then lists."""
    photos, form = split_pictures(photo, "photo", RGB)
    made = [single.synthesise(each, kind, seed + index, **options) for index, each in enumerate(photos)]

    def gathered(field: str) -> Any:
        values = [getattr(burst, field) for burst in made]
        return values if form.batched else values[0]

    frames = [burst.frames for burst in made]
    return Synthetic(
        form.pictures(frames) if kind == "developed" else form.values(frames),
        form.pictures([burst.truth for burst in made]),
        form.values([burst.flow for burst in made]),
        *map(gathered, ("colour", "meta", "jpegs")),
    )
