"""What every kind of input offers: frames, each with a way to finish a merge that starts from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.settings import Role

CHALLENGE = "challenge"  # the format of the benchmark's predictions


@dataclass(frozen=True)
class Request:
    """The file that the user wants."""

    format: str
    scale: int
    cropped: bool = False
    auto_wb: bool = False
    exposure: float | None = None  # a gain
    preview: bool = False


@dataclass(frozen=True)
class Merged:
    image: np.ndarray  # (H, W, 3) float32 on the reference's scale, unrotated; a finisher may change it
    reference: Frame
    region: Box  # of the reference's mosaic
    frames: int


class Finisher(Protocol):
    """Knows one frame's colours and tags."""

    @property
    def orientation(self) -> int:
        """EXIF's value for how the frame is turned."""

    def check(self, request: Request) -> None:
        """Raise now what would otherwise fail after the merge."""

    def finish(self, merged: Merged, request: Request, file: BinaryIO) -> bytes | None:
        """Write the result. Returns the preview's PNG, if that was asked for."""


class Source(Protocol):
    """The files of one burst."""

    @property
    def name(self) -> str: ...

    @property
    def files(self) -> Sequence[Path]: ...

    @property
    def role(self) -> Role:
        """Of the model that suits its frames."""

    @property
    def default_format(self) -> str: ...

    @property
    def shape(self) -> tuple[int, int, int]:
        """Frames, height and width, known without decoding."""

    def describe(self) -> str:
        """One line by which the user can tell it from the other bursts of a card."""

    def read(self, reporter: Reporter) -> Mapping[Frame, Finisher]:
        """The frames that can be read, in order. The others go to `reporter.fail`."""
