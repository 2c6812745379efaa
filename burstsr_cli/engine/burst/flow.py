"""The optical flow that `aligned_error` takes."""

from burstsr_cli.engine.burst.scoring.optical_flow import load_flow

__all__ = ["load_flow"]
