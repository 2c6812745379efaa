"""White balance on arrays: find the colour of the light, and divide it out."""

from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import cv2
import numpy as np

from burstsr_cli.engine.colour.grey import FORMULAS, SIDE, grey_estimate
from burstsr_cli.engine.colour.voting import scaled_size, voters
from burstsr_cli.engine.errors import UsageError

METHODS = ("fc4", *FORMULAS)
WEAKEST_CHANNEL = 0.01  # of the strongest, so that gains stay finite
OVERSHOOT = 2  # floats that go beyond this are not on a scale of 0..1


class NoVoters(UsageError):
    def __init__(self) -> None:
        super().__init__("every pixel is black, clipped or masked, so none shows the colour of the light")


@dataclass(frozen=True)
class Estimate:
    illuminant: np.ndarray  # unit RGB
    local: np.ndarray | None = None  # from FC4: each region's proposal, (h, w, 3)
    confidence: np.ndarray | None = None  # and its weight, (h, w), summing to 1

    @property
    def gains(self) -> np.ndarray:
        return self.illuminant[1] / self.illuminant


class Balanced(NamedTuple):
    image: np.ndarray
    illuminant: np.ndarray


class Method:
    """An estimator, ready for many photos and for threads. Only `fc4` imports torch."""

    def __init__(self, name: str = "fc4", model: str | Path | None = None, device: str = "cpu"):
        if name not in METHODS:
            raise UsageError(f"unknown method '{name}': use one of {', '.join(METHODS)}")
        if model and name != "fc4":
            raise UsageError(f"a model is for the fc4 method, not for {name}")
        self.name, self.network = name, None
        self.files: list[Path] = []
        self.turn = Lock()  # MPS cannot be used from several threads, and the network takes only milliseconds
        if name == "fc4":
            from burstsr_cli.engine.colour.fc4 import prepare_estimator
            from burstsr_cli.engine.runtime.devices import pick_device
            from burstsr_cli.engine.storage.model_files import default_model, find_model, load_model

            path = find_model(model or default_model("wb"))
            self.files, self.network = [path], load_model(path, "wb", prepare_estimator, pick_device(device))

    def __call__(self, image: np.ndarray, white: float = 1, mask: np.ndarray | None = None) -> Estimate:
        """`mask` is stretched over the image; where it is 0, pixels have no vote."""
        network = self.network
        small = (
            network.shrink(image, white) if network else voters(image, *scaled_size(image.shape, SIDE), white)
        )
        if mask is not None:
            hidden = (mask == 0).view(np.uint8) * np.uint8(255)
            small[cv2.resize(hidden, small.shape[1::-1], interpolation=cv2.INTER_AREA) > 0] = 0
        if not small.any():
            raise NoVoters
        if network is None:
            return Estimate(usable(grey_estimate(small, FORMULAS[self.name])))
        with self.turn:
            votes = network.vote(small / small.max())
        local, confidence = (part[0].permute(1, 2, 0).numpy() for part in votes)
        return Estimate(usable(votes.illuminant[0].numpy()), local, confidence[..., 0])


def usable(rgb: np.ndarray) -> np.ndarray:
    rgb = np.maximum(rgb.astype(float), WEAKEST_CHANNEL * rgb.max())
    return rgb / np.linalg.norm(rgb)


def full_range(image: np.ndarray) -> float:
    if image.ndim != 3 or image.shape[2] != 3 or not image.size or image.dtype.kind not in "uf":
        raise UsageError(f"the image must be (H, W, 3) float or unsigned, not {image.shape} {image.dtype}")
    if image.dtype.kind == "u":
        return np.iinfo(image.dtype).max
    sample = image[:: 1 + len(image) // 128, :: 1 + image.shape[1] // 128]
    peak = float(sample.max(initial=0, where=np.isfinite(sample)))
    return peak if peak > OVERSHOOT else 1


def estimate_illuminant(
    image: np.ndarray,
    method: str = "fc4",
    *,
    white: float | None = None,
    mask: np.ndarray | None = None,
    model: str | Path | None = None,
    device: str = "cpu",
) -> np.ndarray:
    """The light's colour as unit RGB (3,). The arguments are those of `balance`."""
    image = np.asarray(image)
    full = full_range(image)
    if white is not None and not 0 < white < np.inf:
        raise UsageError(f"the white level must be above 0, not {white}")
    if mask is not None and (mask := np.asarray(mask)).shape != image.shape[:2]:
        raise UsageError(f"the mask must be {image.shape[:2]}, like the image, not {mask.shape}")
    return Method(method, model, device)(image, white or full, mask).illuminant


def balance(
    image: np.ndarray,
    method: str = "fc4",
    *,
    white: float | None = None,
    mask: np.ndarray | None = None,
    model: str | Path | None = None,
    device: str = "cpu",
) -> Balanced:
    """White-balance linear RGB (H, W, 3) with black at 0, from any camera.

    It clips at `white`: by default the full range of an integer type, and 1 for floats (their peak, if that
    is over 2). Pixels that are clipped, black, or 0 in `mask` (H, W) have no vote. Returns the balanced
    image, still linear, as float32 in 0..1 with clipped highlights white, and the illuminant as unit RGB.
    """
    image = np.asarray(image)
    illuminant = estimate_illuminant(image, method, white=white, mask=mask, model=model, device=device)
    gains = illuminant.max() / illuminant / (white or full_range(image))
    balanced = cv2.transform(image.astype(np.float32, copy=False), np.diag(gains))
    return Balanced(balanced.clip(0, 1, out=balanced), illuminant)
