"""The losses that a burst recipe can choose. Each takes the error, (B, 3, H, W), in linear light."""

from collections.abc import Callable

from torch import Tensor

from burstsr_cli.engine.burst.scoring.metrics import inner

CHARBONNIER_EPSILON = 1e-3  # as in Lai et al. 2017, whom the burst papers follow
EDGE = 16  # pixels at the result's edge, which count for less in `log_error`
EDGELESS_SHARE = 0.8
LEAST_ERROR = 1e-6  # 60 dB: an image that is better than this stops pulling at the weights

PENALTIES: dict[str, Callable[[Tensor], Tensor]] = {  # value by value
    "l1": Tensor.abs,
    "l2": Tensor.square,
    "charbonnier": lambda error: (error.square() + CHARBONNIER_EPSILON**2).sqrt(),
}


def log_error(error: Tensor) -> Tensor:
    """The batch's mean log MSE: minimising it maximises the mean PSNR."""
    squares = error.square()
    edgeless, whole = inner(squares, EDGE).mean((1, 2, 3)), squares.mean((1, 2, 3))
    return (whole.lerp(edgeless, EDGELESS_SHARE) + LEAST_ERROR).log().mean()
