"""What every kind of input offers: frames, each with a way to finish a merge that starts from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
    exposure: float | None = None  # a gain, on top of the automatic one
    preview: bool = False
    quality: int | None = None  # of a JPEG
    location: bool = False  # whether to copy it


@dataclass(frozen=True)
class Merged:
    image: np.ndarray  # (H, W, 3) float32 on the reference's scale, unrotated; a finisher may change it
    used: Sequence[Frame]  # the reference first
    gains: Sequence[float]  # that bring each of them to the reference's scale
    region: Box  # of the reference's mosaic
    ceiling: float  # where `image` clips: above 1 if shorter frames than the reference went in
    fallback: float  # the share of the picture that comes from the reference alone
    findings: list[str] = field(default_factory=list)  # for the closing line; a finisher adds its own

    @property
    def reference(self) -> Frame:
        return self.used[0]

    @property
    def frames(self) -> int:
        return len(self.used)

    @property
    def corner(self) -> tuple[int, int]:
        """The row and column of the reference's `visible` samples at which `image` starts."""
        return self.region.top - self.reference.picture.top, self.region.left - self.reference.picture.left

    @property
    def longest(self) -> float:
        """How many times as bright as the reference the brightest frame is."""
        return 1 / min(self.gains)

    @property
    def bracket(self) -> float:
        """The brightest frame over the darkest."""
        return max(self.gains) / min(self.gains)


class Finisher(Protocol):
    """Knows one frame's colours and tags."""

    @property
    def orientation(self) -> int:
        """EXIF's value for how the frame is turned."""

    def check(self, request: Request) -> None:
        """Raise now what would otherwise fail after the merge."""

    def may_have_fringes(self, request: Request) -> bool:
        """Whether the merge should look for colour fringes, and remove them."""

    def may_have_lens_blur(self, request: Request) -> bool:
        """Whether soft edges in the frames are to be put down to the lens, and sharpened."""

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

    def only(self, files: Sequence[Path], name: str) -> "Source":
        """A burst of just these of its files, each of which is one frame that bears its path as its name."""

    def read(self, reporter: Reporter) -> Mapping[Frame, Finisher]:
        """The frames that can be read, in order. The others go to `reporter.fail`."""
