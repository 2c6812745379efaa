"""Merging a real camera's mosaics that are already in memory."""

import numpy as np
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import make_frame
from burstsr_cli.engine.burst.merge.merger import Merger
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.merge.tiles import merge_image
from burstsr_cli.engine.formats.camera.mosaics import RGGB
from burstsr_cli.engine.reporting import Reporter

HANDHELD_SCALE = 2  # the default, and the network's own


def merge_mosaics(
    merger: Merger,
    mosaics: np.ndarray,
    scale: int,
    reference: int | None,
    reporter: Reporter,
    pattern: np.ndarray | None = RGGB,
) -> Tensor:
    """(N, H, W) float32 -> (scale H, scale W, 3)."""
    frames = [make_frame(f"frame {index}", mosaic, pattern) for index, mosaic in enumerate(mosaics)]
    burst, _ = align_frames(frames, reference, merger.device, reporter)
    return merge_image(merger, burst, scale, reporter)
