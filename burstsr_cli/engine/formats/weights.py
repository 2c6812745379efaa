"""Other people's weight files, read as plain tensors. Nothing in them is run."""

import warnings
from pathlib import Path

import safetensors.torch
import torch

from burstsr_cli.engine.errors import FileError

MAX_BYTES = 1 << 30


def load_plain(path: Path) -> object:
    with warnings.catch_warnings(action="ignore"):
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load(path.read_bytes())  # Windows cannot delete a mapped file
        return torch.load(path, "cpu", weights_only=True)


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """The tensors of a PyTorch state dict (`.pth`) or a `.safetensors` file, on the CPU."""
    if path.stat().st_size > MAX_BYTES:
        raise FileError(path, f"larger than the limit of {MAX_BYTES >> 30} GB for weights")
    try:
        weights = load_plain(path)
    except Exception as error:  # a damaged pickle can raise anything
        raise FileError(path, "not a file of plain weights, or a damaged one") from error
    if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
        raise FileError(path, "holds something other than named weights")
    return weights
