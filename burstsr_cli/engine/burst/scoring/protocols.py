"""One prediction against its truth, on either track."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from burstsr_cli.engine.burst.scoring.metrics import BORDER, SSIM_RADIUS, inner, psnr_and_ssim
from burstsr_cli.engine.errors import BurstsrError, UsageError
from burstsr_cli.engine.formats.datasets.burst_sets import ZOOM
from burstsr_cli.engine.reports.sheet import Column

MIN_FRAME = 12  # plane pixels: the colour fit leaves out 5 on each side


class UndefinedScore(BurstsrError):
    """The aligned scores mean nothing for this pair: its truth is flat, or no pixel is valid."""


class Score(NamedTuple):
    psnr: float
    ssim: float
    metric: str


@dataclass(frozen=True)
class Comparison:
    """What is measured: two linear images (3, H, W), less a border, over the pixels that count."""

    prediction: np.ndarray
    truth: np.ndarray
    valid: np.ndarray | None = None  # (H, W); None is everywhere
    matrix: np.ndarray | None = None  # from the burst's colours to the truth's


def named_columns(key: str, title: str) -> list[Column]:
    return [
        Column(key.format("psnr"), title.format("PSNR"), "dB"),
        Column(key.format("ssim"), title.format("SSIM"), decimals=4),
        Column(key.format("lpips"), title.format("LPIPS"), decimals=4, lower_is_better=True),
    ]


class Protocol:
    """The challenge track's rules: compare pixel by pixel."""

    track: Literal["challenge", "real"] = "challenge"

    def __init__(self, border: int = BORDER):
        self.border = border
        self.white_balanced = False
        self.lpips: Callable[[np.ndarray, np.ndarray], float] | None = None
        self.all_columns = named_columns("{}", "{}")
        self.space = f"linear camera RGB before white balance, peak 1, {border} px border left out"

    @property
    def columns(self) -> list[Column]:
        return self.all_columns if self.lpips else self.all_columns[:-1]

    def compare(self, prediction: np.ndarray, truth: np.ndarray, frame: np.ndarray | None) -> Comparison:
        if not 0 <= self.border < min(truth.shape[1:]) / 2 - SSIM_RADIUS:
            raise UsageError(
                f"{truth.shape[2]} x {truth.shape[1]} px leave too little inside a border of {self.border} px"
            )
        return Comparison(prediction, truth)

    def measure(self, pair: Comparison, gains: np.ndarray | None = None) -> tuple[float, ...]:
        """A value for each column. `gains` first white-balance both images, over the truth's peak."""
        images = [inner(image, self.border) for image in (pair.prediction, pair.truth)]
        if gains is not None:
            if (peak := (pair.truth.max((1, 2)) * gains).max()) <= 0:
                raise UndefinedScore("the truth is black")
            images = [image * (gains / peak).astype(np.float32)[:, None, None] for image in images]
        valid = None if pair.valid is None else inner(pair.valid, self.border)
        scores = psnr_and_ssim(images[0], images[1], valid)
        return (*scores, self.lpips(images[0], images[1])) if self.lpips else scores


class AlignedProtocol(Protocol):
    """The real track's rules: first align the prediction with the truth. Only this track loads torch."""

    track = "real"

    def __init__(
        self,
        border: int = BORDER,
        flow: str | Path = "auto",
        device: str = "auto",
        white_balanced: bool = False,
    ):
        from burstsr_cli.engine.burst.scoring.optical_flow import builtin_flow, load_flow
        from burstsr_cli.engine.runtime.devices import pick_device

        super().__init__(border)
        self.device = pick_device(device)
        self.flow = load_flow(flow, self.device)
        self.white_balanced = white_balanced
        # Threads take turns at PWC-Net: one pass fills a device, and MPS cannot serve two at once.
        self.turn = nullcontext() if self.flow is builtin_flow else threading.Lock()
        if self.flow is builtin_flow:
            self.device = pick_device("cpu")  # where OpenCV runs
            key, title = "builtin_flow_{}", "Built-in-flow {}"
            self.space += "; not the official figure, which needs PWC-Net's flow (`burstsr download pwcnet`)"
        else:
            key, title = "aligned_{}", "Aligned{}"
            self.space += "; flow by PWC-Net"
        if white_balanced:
            key, title = f"{key}_wb", f"{title}, white-balanced"
            self.space = self.space.replace(
                "before white balance", "white-balanced, over the truth's maximum"
            )
        self.all_columns = named_columns(key, title)

    def compare(self, prediction: np.ndarray, truth: np.ndarray, frame: np.ndarray | None) -> Comparison:
        import torch

        from burstsr_cli.engine.burst.scoring.alignment import find_alignment

        super().compare(prediction, truth, frame)
        height, width = truth.shape[1:]
        if (
            frame is None
            or frame.shape != (4, height / ZOOM, width / ZOOM)
            or min(frame.shape[1:]) < MIN_FRAME
        ):
            raise UsageError(
                f"a truth of {width} x {height} px needs a first frame of four planes, "
                f"each {ZOOM} times smaller, and {MIN_FRAME} px or more"
            )
        if not np.ptp(inner(truth, self.border), axis=(1, 2)).any():
            raise UndefinedScore("the truth is flat")
        with self.turn:
            images = [torch.tensor(image, device=self.device)[None] for image in (prediction, truth, frame)]
            alignment = find_alignment(images[0], images[1], images[2], self.flow)
            results = alignment.apply(images[0]), alignment.valid[:, 0], alignment.matrix
            moved, valid, matrix = (result[0].cpu().numpy() for result in results)
        if not np.isfinite(moved).all():
            raise UndefinedScore("the flow is not finite")
        if not inner(valid, self.border + SSIM_RADIUS).any():
            raise UndefinedScore("the mask is empty: the first frame's colours fit the truth's nowhere")
        return Comparison(moved, truth, valid, matrix)


def as_planes(image: np.ndarray, planes: int, name: str) -> np.ndarray:
    image = np.asarray(image)
    if image.ndim != 3 or planes not in (image.shape[0], image.shape[2]):
        raise UsageError(f"{name} must be (H, W, {planes}) or ({planes}, H, W), and is {image.shape}")
    if image.dtype.kind != "f" or not np.isfinite(image).all():
        raise UsageError(f"{name} must hold finite floats, with white at 1")
    return np.ascontiguousarray(image if len(image) == planes else image.transpose(2, 0, 1), np.float32)


def score(
    prediction: np.ndarray,
    truth: np.ndarray,
    first_frame: np.ndarray | None = None,
    *,
    border: int = BORDER,
    flow: str | Path = "auto",
    device: str = "auto",
) -> Score:
    """PSNR in dB, SSIM, and the metric's name, for linear float RGB with white at 1: (H, W, 3) or (3, H, W).

    With the burst's `first_frame`, RGGB planes (4, H / 8, W / 8), they are the real track's aligned scores.
    `flow` is then auto, builtin, pwcnet or a weight file; a flat truth or empty mask raises `UndefinedScore`.
    """
    prediction, truth = as_planes(prediction, 3, "prediction"), as_planes(truth, 3, "truth")
    if prediction.shape != truth.shape:
        raise UsageError(f"the prediction is {prediction.shape[1:]} px and the truth {truth.shape[1:]}")
    frame = None if first_frame is None else as_planes(first_frame, 4, "first_frame")
    protocol = Protocol(border) if frame is None else AlignedProtocol(border, flow, device)
    psnr, ssim = protocol.measure(protocol.compare(prediction, truth, frame))
    return Score(psnr, ssim, protocol.columns[0].key)
