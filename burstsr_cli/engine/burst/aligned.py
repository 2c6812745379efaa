"""The real track's loss, for training your own network."""

from burstsr_cli.engine.burst.scoring.alignment import aligned_error

__all__ = ["aligned_error"]
