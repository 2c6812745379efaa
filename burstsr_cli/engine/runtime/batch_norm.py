"""Batch normalisation that trains correctly on Apple's GPUs."""

from torch import Tensor, nn


class BatchNorm2d(nn.BatchNorm2d):
    """On MPS, torch's backward pass gives wrong gradients, or fails, for channels-last tensors.

    See https://github.com/pytorch/pytorch/issues/175189. So there it gets contiguous ones.
    """

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "mps":
            return super().forward(x)
        normalised = super().forward(x.contiguous())
        if normalised.requires_grad:
            normalised.register_hook(Tensor.contiguous)
        return normalised
