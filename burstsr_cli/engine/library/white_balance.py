"""White balance."""

from typing import Generic, NamedTuple

from burstsr_cli.engine.colour import balancing
from burstsr_cli.engine.colour.methods import LEARNED
from burstsr_cli.engine.library.layouts import (
    RGB,
    SINGLE,
    Array,
    Companion,
    companions,
    public,
    split_pictures,
)
from burstsr_cli.engine.library.models import Model, evaluating


class Balanced(NamedTuple, Generic[Array]):
    image: Array
    illuminant: Array  # (3,), or (B, 3)


@public(balancing.balance)
def balance(
    image: Array,
    method: str = LEARNED,
    *,
    white: float | None = None,
    mask: Companion | None = None,
    developed: bool = False,
    strength: float = 1,
    model: Model = None,
    device: str = "cpu",
) -> Balanced[Array]:
    """White-balance a picture. A batch takes one `mask`, or one for each."""
    images, form = split_pictures(image, "image", RGB)
    masks = companions(mask, "mask", SINGLE, len(images))
    results = []
    with evaluating(model) as model_used:
        for each, own in zip(images, masks):
            own = own if own is None else own.reshape(own.shape[:2])
            results.append(
                balancing.balance(
                    each,
                    method,
                    white=white,
                    mask=own,
                    developed=developed,
                    strength=strength,
                    model=model_used,
                    device=device,
                )
            )
    balanced, lights = zip(*results)
    return Balanced(form.pictures(balanced), form.figures(lights))
