"""LPIPS 0.1 (Zhang et al. 2018): how far apart two images lie in AlexNet's features."""

import threading
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.weights import read_weights
from burstsr_cli.engine.runtime.devices import pick_device
from burstsr_cli.engine.storage.config_keys import existing_path

# AlexNet's convolutions: their number in torchvision's file, kernel, stride, and whether a pooling precedes.
LAYERS = (
    (0, (64, 3, 11, 11), 4, False),
    (3, (192, 64, 5, 5), 1, True),
    (6, (384, 192, 3, 3), 1, True),
    (8, (256, 384, 3, 3), 1, False),
    (10, (256, 256, 3, 3), 1, False),
)
MEAN, SPREAD = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)  # ImageNet's, for values in -1..1
MIN_SIDE = 31  # of an image that still has features in the last layer


def installed(name: str) -> Path:
    if not (path := existing_path(f"datasets.{name}")):
        raise FileError(name, "not installed; `burstsr download lpips` fetches the weights that LPIPS needs")
    return path


class Lpips:
    def __init__(self, device: str = "auto"):
        self.device = pick_device(device)
        self.turn = threading.Lock()  # one pass fills a device, and MPS cannot serve two at once
        files = {name: installed(name) for name in ("lpips", "alexnet")}
        weights = {name: read_weights(path) for name, path in files.items()}

        def take(file: str, key: str, shape: tuple[int, ...]) -> Tensor:
            if (found := weights[file].get(key)) is None or found.shape != shape:
                raise FileError(files[file], f"holds no {key} of the shape {shape}")
            return found.float().to(self.device)

        self.weights = [
            (
                take("alexnet", f"features.{number}.weight", kernel),
                take("alexnet", f"features.{number}.bias", kernel[:1]),
                take("lpips", f"lin{index}.model.1.weight", (1, kernel[0], 1, 1)),
            )
            for index, (number, kernel, _, _) in enumerate(LAYERS)
        ]

    @torch.inference_mode()
    def __call__(self, first: np.ndarray, second: np.ndarray) -> float:
        """Of two float32 images (3, H, W), with their values as they are.

        LPIPS was made for sRGB in -1..1. The burst benchmark's own code gives it linear values in 0..1.
        """
        if min(first.shape[1:]) < MIN_SIDE:
            raise UsageError(f"LPIPS needs {MIN_SIDE} px a side inside the border")
        with self.turn:
            x = torch.from_numpy(np.stack([first, second])).to(self.device)
            x = (x - x.new_tensor(MEAN).view(3, 1, 1)) / x.new_tensor(SPREAD).view(3, 1, 1)
            distance = 0.0
            for (_, _, stride, pooled), (kernel, bias, importance) in zip(LAYERS, self.weights):
                x = F.max_pool2d(x, 3, 2) if pooled else x
                x = F.conv2d(x, kernel, bias, stride, min(2, kernel.shape[-1] // 2)).relu_()
                unit = x / (x.square().sum(1, keepdim=True).sqrt() + 1e-10)
                distance += float(((unit[0] - unit[1]).square() * importance).sum(1).mean())
        return distance
