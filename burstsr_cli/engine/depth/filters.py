"""The linear filters that the priors look through: differences in which a level surface gives 0."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

Neighbours = Literal["axes", "5x5"]
Tap = tuple[int, int, float]  # rows down, columns across, weight
Window = tuple[Any, slice, slice]


class FilterBank:
    """Maps (B, 1, H, W) to (B, K, H, W). A filter that would reach past the frame gives 0.

    For each of `spans` there are four second differences (across, down and diagonal), which vanish on
    any plane. Three taps each, however far apart, make a wide filter as cheap as a narrow one. After
    them come the first differences to the `neighbours`.
    """

    def __init__(self, filters: Sequence[Sequence[Tap]]):
        self.filters = filters
        self.reach = max(max(abs(down), abs(across)) for taps in filters for down, across, _ in taps)

    @classmethod
    def of(cls, spans: Sequence[int], neighbours: Neighbours) -> "FilterBank":
        filters: list[list[Tap]] = []
        for span in spans:
            slant = round(span / 2**0.5)
            for down, across in (0, span), (span, 0), (slant, slant), (slant, -slant):
                filters.append([(-down, -across, 1), (0, 0, -2), (down, across, 1)])
        square = [(down, across) for down in range(-2, 3) for across in range(-2, 3) if down or across]
        offsets = [(0, 1), (1, 0)] if neighbours == "axes" else square
        return cls(filters + [[(down, across, 1), (0, 0, -1)] for down, across in offsets])

    def __len__(self) -> int:
        return len(self.filters)

    def __getitem__(self, part: slice) -> "FilterBank":
        return FilterBank(self.filters[part])

    def squared(self) -> "FilterBank":
        return FilterBank([[(down, across, w * w) for down, across, w in taps] for taps in self.filters])

    def __call__(self, image: Tensor) -> Tensor:
        return Filtering.apply(image, self, False)

    def adjoint(self, responses: Tensor) -> Tensor:
        return Filtering.apply(responses, self, True)

    def windows(self, height: int, width: int) -> Iterator[tuple[int, Window, list[tuple[Window, float]]]]:
        """For each filter that fits: its number, the pixels where it does, and those under each tap."""
        for index, taps in enumerate(self.filters):
            downs, acrosses, _ = zip(*taps)
            top, bottom, left, right = -min(downs), height - max(downs), -min(acrosses), width - max(acrosses)
            if top < bottom and left < right:
                under = [
                    ((..., slice(top + down, bottom + down), slice(left + across, right + across)), weight)
                    for down, across, weight in taps
                ]
                yield index, (..., slice(top, bottom), slice(left, right)), under

    def whole(self, valid: Tensor) -> Tensor:
        """(B, K, H, W), 1 where all of a filter's taps lie on pixels that are 1 in `valid`, else 0."""
        result = valid.new_zeros(len(valid), len(self), *valid.shape[2:])
        for index, inside, ((first, _), (second, _), *others) in self.windows(*valid.shape[2:]):
            product = torch.mul(valid[first], valid[second], out=result[:, index, None][inside])
            for window, _ in others:
                product.mul_(valid[window])
        return result


class Filtering(torch.autograd.Function):
    """A bank or its adjoint. Each is the other's derivative, which spares autograd a copy a tap."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, bank: FilterBank, adjoint: bool) -> Tensor:
        ctx.bank, ctx.adjoint = bank, adjoint
        result = source.new_zeros(len(source), 1 if adjoint else len(bank), *source.shape[2:])
        for index, inside, taps in bank.windows(*source.shape[2:]):
            response = (source if adjoint else result)[:, index, None][inside]
            if adjoint:
                for window, weight in taps:
                    result[window].add_(response, alpha=weight)
            else:
                for window, weight in taps:
                    response.add_(source[window], alpha=weight)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return Filtering.apply(gradient, ctx.bank, not ctx.adjoint), None, None
