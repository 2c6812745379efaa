"""Merging a real camera's mosaics that are already in memory."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import make_frame
from burstsr_cli.engine.burst.merge.fringes import find_fringes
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
    keep_fringes: bool = True,
    quick: bool = False,
) -> Tensor:
    """(N, H, W) float32, or (N, H, W, 3) -> (scale H, scale W, 3). `pattern` is as for `make_frame`."""
    developed = mosaics.ndim == 4 and pattern is None
    frames = [
        make_frame(f"frame {k}", mosaic, pattern, developed=developed) for k, mosaic in enumerate(mosaics)
    ]
    burst, used = align_frames(frames, reference, merger.device, reporter, quick=quick)
    if not (keep_fringes or burst.reference.grey):
        burst = replace(burst, fringes=find_fringes(used, list(burst.all_gains.values())))
    return merge_image(merger, burst, scale, reporter)
