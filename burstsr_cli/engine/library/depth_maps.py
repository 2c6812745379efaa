"""Cleaning depth maps."""

from collections.abc import Sequence

from burstsr_cli.engine.depth import changes, denoising
from burstsr_cli.engine.depth.network import DepthNet
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.library.layouts import SINGLE, Array, Companion, for_each, public, split_pictures
from burstsr_cli.engine.library.models import Model, Module, evaluating


@public(denoising.denoise)
def denoise(
    depth: Array,
    *,
    strength: float = 1,
    fill: bool = False,
    keep_outlines: bool = False,
    invalid: float | Sequence[float] = (),
    model: Model = None,
    device: str = "auto",
) -> Array:
    """Clean a depth map, or a batch of them."""
    if isinstance(model, Module) and not isinstance(model, DepthNet):
        raise UsageError(f"a {type(model).__name__} is not burstsr's depth network")
    maps, form = split_pictures(depth, "depth", SINGLE)
    with evaluating(model) as model_used:
        return form.pictures(
            [
                denoising.denoise(
                    each,
                    strength=strength,
                    fill=fill,
                    keep_outlines=keep_outlines,
                    invalid=invalid,
                    model=model_used,
                    device=device,
                )
                for each in maps
            ]
        )


@public(changes.depth_changes)
def depth_changes(before: Array, after: Companion, *, invalid: float | Sequence[float] = ()) -> Array:
    """What `denoise` did to each pixel."""
    maps, form = split_pictures(before, "before", SINGLE)
    pairs = zip(maps, for_each(split_pictures(after, "after", SINGLE)[0], len(maps), "after"))
    return form.pictures(
        [changes.depth_changes(old, new, invalid=invalid).reshape(old.shape) for old, new in pairs]
    )
