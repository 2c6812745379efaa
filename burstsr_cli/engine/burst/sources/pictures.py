"""Bursts of developed pictures (JPEG, HEIC, PNG, TIFF, WebP, BMP) as frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from burstsr_cli.engine.burst.merge.developed import FrameMaker
from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.burst.merge.tones import even_bracket
from burstsr_cli.engine.burst.sources.picture_finishing import PictureFinisher, is_linear
from burstsr_cli.engine.burst.sources.shots import ShotSource
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.exif import Shot
from burstsr_cli.engine.formats.pictures.headers import read_header
from burstsr_cli.engine.formats.pictures.reading import Picture, read_picture
from burstsr_cli.engine.formats.pictures.writing import format_for
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.parallel import run_batch
from burstsr_cli.engine.storage.settings import Role


def read_stored(shot: Shot) -> Picture:
    """Unturned: a phone that points at the floor may change its mind about what is up within a burst."""
    picture = read_picture(shot.path, as_stored=True)
    if picture.pixels.dtype.kind == "f":
        raise FileError(shot.path, "has floating-point pixels; merging takes pictures of 8 to 16 bits")
    if picture.pixels.shape[:2] != shot.size:
        raise FileError(shot.path, "its size is not the one that its header gave")
    return picture


@dataclass(frozen=True)
class PictureSource(ShotSource):
    chosen: Sequence[Path] = ()  # the file that the user wants as the reference, if any
    role: Role = "developed"

    @cached_property
    def default_format(self) -> str:
        header = read_header(self.files[0])
        return format_for(header.format, header.fits_jpeg)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.burst.shots), *self.burst.shots[0].size

    def read(self, reporter: Reporter) -> dict[Frame, PictureFinisher]:
        maker, read = FrameMaker(), {}
        for shot, picture in run_batch("reading", read_stored, self.burst.shots, reporter, self.readers()):
            frame = maker.make(str(shot.path), picture.pixels, shot.light, is_linear(picture))
            read[frame] = PictureFinisher(
                partial(read_stored, shot),
                shot.size,
                picture.exif.orientation,
                chosen=shot.path in self.chosen,
            )
        even_bracket(list(read), next((frame for frame in read if read[frame].chosen), None))
        return read
