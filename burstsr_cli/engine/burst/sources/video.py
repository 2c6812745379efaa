"""A stretch of a video clip as the frames of a burst."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from burstsr_cli.engine.burst.merge.developed import FrameMaker
from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.burst.sources.picture_finishing import PictureFinisher, is_linear
from burstsr_cli.engine.formats.pictures.reading import Picture
from burstsr_cli.engine.formats.video import Clip
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.settings import Role

DEFAULT_FRAMES = 16  # about half a second, in which little moves; more frames add little


@dataclass(frozen=True)
class VideoSource:
    name: str
    clip: Clip
    at: float | None = None  # seconds; without it, the sharpest stretch
    frames: int | None = None
    role: Role = "developed"
    default_format: str = "jpg"

    @property
    def files(self) -> list[Path]:
        return [self.clip.path]

    @property
    def shape(self) -> tuple[int, int, int]:
        wanted = self.frames or DEFAULT_FRAMES
        return min(wanted, self.clip.frames or wanted), *self.clip.size

    def describe(self) -> str:
        return f"{self.name}: {self.clip.path.name}, a clip of {self.clip.seconds:.1f} s"

    def only(self, files: Sequence[Path], name: str) -> "VideoSource":
        return self

    def picture_at(self, time: float) -> Picture:
        return self.clip.picture(*self.clip.around(time, 1)[0])

    def read(self, reporter: Reporter) -> dict[Frame, PictureFinisher]:
        """With `at`, the frame of that moment comes first."""
        clip, count = self.clip, self.shape[0]
        if (moment := self.at) is None:
            stretch = clip.around(clip.sharpest_moment(count, reporter), count)
        else:
            clip.check_moment(moment)
            stretch = sorted(clip.around(moment, count), key=lambda timed: abs(timed[0] - moment))
        maker, read = FrameMaker(), {}
        reporter.start("reading", len(stretch))
        while stretch:  # each decoded frame is let go as soon as it has been cut down
            time, decoded = stretch.pop(0)
            picture = clip.picture(time, decoded)
            frame = maker.make(f"{clip.path} at {time:.3f} s", picture.pixels, linear=is_linear(picture))
            again = partial(self.picture_at, time)
            read[frame] = PictureFinisher(
                again, clip.size, picture.exif.orientation, clip.pixel_aspect, chosen=self.at is not None
            )
            reporter.advance()
        return read
