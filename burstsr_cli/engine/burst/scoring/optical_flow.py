"""The aligned scores' optical flow: PWC-Net where its weights are at hand, or else a built-in one."""

from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from burstsr_cli.engine.burst.scoring.alignment import Flow
from burstsr_cli.engine.burst.scoring.pwcnet import load_pwcnet
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.storage.settings import configured_path, load_settings

PATCH, PATCH_STRIDE = 8, 4  # at half size
SMOOTHING = 2.0  # of the flow, in pixels at half size


def comparable_grey(image: np.ndarray) -> np.ndarray:
    """8-bit grey at half size from linear (3, H, W). Exposure and white balance cancel out."""
    planes = [cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for plane in image]
    red, green, blue = (tone / (tone.mean() + 1e-6) for tone in np.sqrt(np.fmax(planes, 0)))
    grey = red + 2 * green + blue
    return (128 + 127 * np.tanh((grey - grey.mean()) / (3 * grey.std() + 1e-6))).astype(np.uint8)


def builtin_flow(truth: Tensor, prediction: Tensor) -> Tensor:
    """OpenCV's dense inverse search (Kroeger et al. 2016), smoothed so that it cannot paint in detail."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    search.setPatchSize(PATCH)
    search.setPatchStride(PATCH_STRIDE)
    height, width = truth.shape[2:]
    flows = []
    for first, second in zip(truth.cpu().numpy(), prediction.cpu().numpy()):
        half = search.calc(comparable_grey(first), comparable_grey(second), np.empty(0))
        flows.append(cv2.resize(2 * cv2.GaussianBlur(half, (0, 0), SMOOTHING), (width, height)))
    return torch.from_numpy(np.stack(flows)).permute(0, 3, 1, 2).to(truth.device)


def load_flow(choice: str | Path, device: torch.device) -> Flow:
    """`choice` is auto (PWC-Net once it is downloaded), builtin, pwcnet, or a file of PWC-Net's weights."""
    if str(choice).lower() == "builtin":
        return builtin_flow
    if str(choice).lower() not in ("auto", "pwcnet"):
        if not Path(choice).is_file():
            raise UsageError(f"unknown flow '{choice}': use auto, builtin, pwcnet or a file of weights")
        return load_pwcnet(Path(choice)).to(device)
    if configured := load_settings().checkpoints.get("pwcnet"):
        return load_pwcnet(configured_path(configured)).to(device)
    if str(choice).lower() == "pwcnet":
        raise FileError("pwcnet", "not installed; `burstsr download pwcnet` fetches its weights")
    return builtin_flow
