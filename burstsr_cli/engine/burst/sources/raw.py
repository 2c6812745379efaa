"""Bursts of camera RAW files as frames."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from burstsr_cli.engine.burst.merge.frames import Frame, make_frame
from burstsr_cli.engine.burst.sources.raw_finishing import RawFinisher
from burstsr_cli.engine.burst.sources.shots import ShotSource
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.damage import ENDS_IN_ZEROS, damaged_by_rows
from burstsr_cli.engine.formats.camera.exif import Shot
from burstsr_cli.engine.formats.camera.patterns import is_known
from burstsr_cli.engine.formats.camera.phases import find_pattern
from burstsr_cli.engine.formats.camera.raw import read_raw
from burstsr_cli.engine.formats.camera.tags import CFA_PATTERN, count_frames, read_dng_tags
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.parallel import run_batch
from burstsr_cli.engine.storage.settings import Role

FULL_COLOUR_SUFFIXES = ".arq", ".x3f"


class Exposure(NamedTuple):
    """One frame of a file. `number` is None if the file has no other."""

    shot: Shot
    number: int | None = None

    @property
    def name(self) -> str:
        return str(self.shot.path) + ("" if self.number is None else f" (frame {self.number})")


def read_frame(exposure: Exposure, former: np.ndarray | None = None) -> tuple[Frame, RawFinisher]:
    """A demosaicked frame is cut down to the `former` pattern of its samples, if that is known."""
    shot = exposure.shot
    samples, sensor = read_raw(shot.path, exposure.number or 0)
    if sensor.pattern is not None and not is_known(sensor.pattern):
        raise FileError(shot.path, "its colour pattern is none of Bayer, Quad Bayer and X-Trans")
    pattern = former if samples.ndim == 3 else sensor.pattern
    developed = samples.ndim == 3 and former is None
    frame = make_frame(exposure.name, samples, pattern, shot.light, developed)
    # The first frame of a pixel-shift file is the one that its preview and every editor show.
    return replace(frame, preferred=exposure.number == 0), RawFinisher(shot, sensor)


def may_be_demosaicked(path: Path) -> bool:
    """As far as can be told without decoding it."""
    suffix = path.suffix.lower()
    return suffix in FULL_COLOUR_SUFFIXES or (suffix == ".dng" and CFA_PATTERN not in read_dng_tags(path))


def layout_of(frame: Frame) -> object:
    return frame.picture, frame.pattern.tobytes(), frame.grey


@dataclass(frozen=True)
class RawSource(ShotSource):
    most_frames: int | None = None  # also where a file holds several
    default_format: str = "dng"

    @cached_property
    def exposures(self) -> list[Exposure]:
        counts = [(shot, count_frames(shot.path)) for shot in self.burst.shots]
        every = [Exposure(shot, k if count > 1 else None) for shot, count in counts for k in range(count)]
        return every[: self.most_frames]

    @cached_property
    def demosaicking(self) -> tuple[bool, np.ndarray | None]:
        """Whether the first readable file has full colour, and if so the pattern that it was made from."""
        for path in self.files:
            with suppress(FileError, OSError):  # `read` names it
                if not may_be_demosaicked(path):
                    break
                samples, sensor = read_raw(path)
                if samples.ndim == 2:
                    break
                if not sensor.blank_rows or path is self.files[-1]:
                    return True, find_pattern(samples)
        return False, None

    @property
    def role(self) -> Role:
        """Interpolated colours mislead the model for RAW frames. That for developed pictures expects them."""
        full_colour, former = self.demosaicking
        return "developed" if full_colour and former is None else "handheld"

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.exposures), *self.burst.shots[0].size

    def read(self, reporter: Reporter) -> dict[Frame, RawFinisher]:
        former, workers = self.demosaicking[1], self.readers()
        batch = run_batch("reading", lambda one: read_frame(one, former), self.exposures, reporter, workers)
        read = dict(pair for _, pair in batch)
        blanks = [finisher.sensor.blank_rows for finisher in read.values()]
        for frame, damaged in zip(list(read), damaged_by_rows(blanks, self.shape[1]) if read else ()):
            if damaged:
                reporter.fail(FileError(frame.name, ENDS_IN_ZEROS))
                del read[frame]
        if len(set(map(layout_of, read))) > 1:
            raise FileError(self.files[0], "the frames of its burst have different colour patterns")
        return read
