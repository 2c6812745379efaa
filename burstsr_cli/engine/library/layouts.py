"""The one rule for arrays that go in and come out.

A picture is a numpy array or a torch tensor, with its channels first or last, and a batch has one more axis
in front. A result comes back the same way, on the same device. Where a shape leaves the layout open, arrays
have their channels last and tensors first. Inside, the engine works on single arrays with channels last.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.runtime.arguments import Arguments, Result, checked

if TYPE_CHECKING:
    from torch import Tensor, device

Array = TypeVar("Array", np.ndarray, "Tensor")
Companion = TypeVar("Companion", np.ndarray, "Tensor")  # an argument that does not shape the result
Item = TypeVar("Item")

RGB, PLANES, SINGLE, ANY = (3,), (4,), (1,), (1, 2, 3, 4)  # the channels that a call takes


def public(inner: Callable[..., Any]) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Marks the public form of `inner`: it checks its arguments, and its help goes on with `inner`'s."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        function.__doc__ = f"{function.__doc__}\n\n    {inner.__doc__}"
        return checked(function)

    return decorate


def as_array(value: Any, name: str) -> tuple[np.ndarray, "device | None"]:
    """The values, and the device if they are a tensor's. Whoever has a tensor has imported torch."""
    torch, place = sys.modules.get("torch"), None
    try:
        if torch and torch.is_tensor(value):
            place = value.device
            value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        array = np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"{name} must be one array or tensor: {error}") from error
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{name} must hold numbers, and is a {type(value).__name__} of {array.dtype}")
    return array, place


@dataclass(frozen=True)
class Form:
    """How something was given."""

    device: "device | None"  # None for an array
    batched: bool = False
    channels_first: bool = False

    def values(self, items: Sequence[Any]) -> Any:
        """One result for each item, as an array or a tensor."""
        array = np.stack(items) if self.batched else np.asarray(items[0])
        return array if self.device is None else sys.modules["torch"].from_numpy(array).to(self.device)

    def figures(self, items: Sequence[Any]) -> Any:
        """The same for float64 numbers, which as a tensor are float32, the one type that all devices have."""
        return self.values(items if self.device is None else [np.asarray(item, np.float32) for item in items])

    def pictures(self, items: Sequence[np.ndarray]) -> Any:
        """The same for (H, W), or (..., H, W, C), with the channels back where they were."""
        if self.channels_first and items[0].ndim > 2:
            items = [np.ascontiguousarray(np.moveaxis(item, -1, -3)) for item in items]
        return self.values(items)


def channels_lead(shape: Sequence[int], channels: Collection[int], is_tensor: bool) -> bool | None:
    """Of the last three axes. None if neither end holds the channels."""
    first, last = shape[-3] in channels, shape[-1] in channels
    return is_tensor if first and last else first if first or last else None


def split_pictures(value: Any, name: str, channels: Collection[int]) -> tuple[list[np.ndarray], Form]:
    """Each picture as (H, W, C). Where one channel will do, it may also go without its axis: (H, W)."""
    array, place = as_array(value, name)
    first = channels_lead(array.shape, channels, place is not None) if array.ndim in (3, 4) else None
    # A last axis of 4 or less is a colour picture's, and no width.
    plain = 1 in channels and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] not in ANY))
    if not array.size or (first is None and not plain):
        count = "C" if len(channels) > 1 else max(channels)
        shapes = f"{'(H, W), ' * (1 in channels)}(H, W, {count}) or ({count}, H, W)"
        raise UsageError(f"{name} must be {shapes}, or a batch of them, and is {array.shape}")
    batched = array.ndim == (3 if first is None else 4)
    array = np.moveaxis(array, -3, -1) if first else array
    return list(array) if batched else [array], Form(place, batched, bool(first))


def for_each(given: Sequence[Item], count: int, name: str) -> list[Item]:
    """What goes with a batch's items: one for all, or one for each."""
    if len(given) not in (1, count):
        raise UsageError(f"{len(given)} of {name} do not fit a batch of {count}")
    return list(given) * (count // len(given))


def companions(value: Any, name: str, channels: Collection[int], count: int) -> Sequence[np.ndarray | None]:
    return (
        [None] * count if value is None else for_each(split_pictures(value, name, channels)[0], count, name)
    )
