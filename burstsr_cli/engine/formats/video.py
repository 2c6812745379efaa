"""Frames of a video clip, through PyAV. Only a few are in memory at a time, however long the clip is."""

import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, cast

import cv2
import numpy as np
from PIL.ExifTags import GPS
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import IFDRational

from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.pictures.decoding import check_size
from burstsr_cli.engine.formats.pictures.hdr import HDR_CURVES, tone_map
from burstsr_cli.engine.formats.pictures.profiles import SRGB, profile_by_codes
from burstsr_cli.engine.formats.pictures.reading import Picture, to_depth
from burstsr_cli.engine.formats.pictures.tags import Directory, Exif
from burstsr_cli.engine.reporting import Reporter

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm"})
CONTAINERS = "mov,avi,matroska"  # FFmpeg's names. Some others are playlists, which would open other files
NEEDS_EXTRA = "reading video needs PyAV: install the extra burstsr[video], or run: pip install av"
DAMAGED = "not a video, or a damaged or cut one"
DOLBY_ONLY = ("dvh1", "dvhe")  # Dolby Vision with no HLG or PQ picture beneath it
UNSPECIFIED_MATRIX, LEAST_HD_SIDE = 2, 720  # players then take BT.709 for HD, and BT.601 for less
USUAL_RATE = 30
LONGEST_HOLD = 0.5  # seconds for which a last frame may stay
MAX_JUDGED_SIDE = 960  # px: larger frames are shrunk to judge their sharpness, which also calms their noise
# By the signs of the display matrix's a, b, c and d, which take a stored (x, y) to (ax + cy, bx + dy).
ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
ISO_6709 = re.compile(r"([+-]\d\d\.\d+)([+-]\d\d\d\.\d+)")  # latitude and longitude, in degrees


@contextmanager
def open_video(path: Path) -> Iterator["VideoStream"]:
    """FFmpeg's errors become a `FileError`, also those that only show while decoding."""
    try:
        import av
    except ImportError as error:
        raise FileError(path, NEEDS_EXTRA) from error
    if not path.stat().st_size:
        raise FileError(path, "the file is empty")
    options = {"format_whitelist": CONTAINERS}
    try:
        with path.open("rb") as file, av.open(file, "r", options=options, metadata_errors="replace") as clip:
            stream = clip.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not stream.codec_context or not stream.width:
                raise FileError(path, "holds no video that can be decoded")
            check_size(path, stream.width, stream.height)
            stream.thread_type = "AUTO"
            yield stream
    except av.FFmpegError as error:
        raise FileError(path, DAMAGED) from error


def location_tags(text: str) -> Directory:
    if not (found := ISO_6709.match(text)):
        return {}
    north, east = map(float, found.groups())

    def degrees(angle: float) -> tuple[IFDRational, ...]:
        whole, rest = divmod(round(abs(angle) * 360_000), 360_000)
        return IFDRational(whole), IFDRational(rest // 6000), IFDRational(rest % 6000, 100)

    return {
        GPS.GPSLatitudeRef: "S" if north < 0 else "N",
        GPS.GPSLatitude: degrees(north),
        GPS.GPSLongitudeRef: "W" if east < 0 else "E",
        GPS.GPSLongitude: degrees(east),
    }


def exif_of(metadata: dict[str, str], seconds: float, orientation: int) -> Exif:
    """What a phone writes into its clips, as the tags of the frame so many `seconds` in."""
    plain = {re.sub(r"^com\.(apple\.quicktime|android)\.", "", key): text for key, text in metadata.items()}
    names = {Tag.Make: plain.get("make") or plain.get("manufacturer"), Tag.Model: plain.get("model")}
    photo: Directory = {}
    with suppress(ValueError, OverflowError):
        began = datetime.fromisoformat(plain.get("creationdate") or plain.get("creation_time", ""))
        taken = began + timedelta(seconds=seconds)
        photo[Tag.DateTimeOriginal] = f"{taken:%Y:%m:%d %H:%M:%S}"
        if zone := f"{taken:%z}":
            photo[Tag.OffsetTimeOriginal] = f"{zone[:3]}:{zone[3:5]}"
    place = location_tags(plain.get("location.ISO6709") or plain.get("location", ""))
    return Exif({tag: text for tag, text in names.items() if text}, photo, place, orientation)


def orientation_of(frame: "VideoFrame") -> int:
    if not (side_data := frame.side_data.get("DISPLAYMATRIX")):
        return 1
    corner = np.frombuffer(bytes(side_data), np.int32)[[0, 1, 3, 4]].astype(float)
    a, b, c, d = (round(value / max(1, abs(corner).max())) for value in corner)
    return ORIENTATIONS.get((a, b, c, d), 1)


def pixels_of(frame: "VideoFrame") -> np.ndarray:
    """Full-range RGB or grey, in the clip's own curve and primaries: uint8, or uint16 if it has more."""
    from av.video.reformatter import ColorRange, Colorspace, Interpolation

    deep = frame.format.components[0].bits > 8
    if frame.format.name.startswith("gray"):
        layout = "gray16le" if deep else "gray"
    else:
        layout = "rgb48le" if deep else "rgb24"
    untagged_hd = frame.colorspace == UNSPECIFIED_MATRIX and min(frame.width, frame.height) >= LEAST_HD_SIDE
    return frame.to_ndarray(
        format=layout,
        src_colorspace=Colorspace.ITU709 if untagged_hd else None,
        src_color_range=frame.color_range,
        dst_color_range=ColorRange.JPEG,
        interpolation=Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT,
    )


def sharpness_of(frame: "VideoFrame") -> float:
    """The strength of its fine detail, above the noise of single pixels."""
    factor = math.ceil(max(frame.width, frame.height) / MAX_JUDGED_SIDE)
    grey = frame.to_ndarray(format="gray")
    small = cv2.resize(grey, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return float(cv2.norm(cv2.Laplacian(small, cv2.CV_16S, ksize=5)))


@dataclass(frozen=True)
class Clip:
    """Times are in seconds from its first frame."""

    path: Path
    size: tuple[int, int]  # height and width as stored
    frames: int  # 0 if it does not say
    seconds: float  # likewise
    frame_seconds: float  # on average
    pixel_aspect: float
    metadata: dict[str, str]

    def decode(self, start: float = 0) -> Iterator[tuple[float, "VideoFrame"]]:
        """Each frame with its time, from the last key frame before `start` on."""
        with open_video(self.path) as stream:
            container = cast("InputContainer", stream.container)
            unit, first = float(stream.time_base or self.frame_seconds), stream.start_time or 0
            # AVI has times only in the order of decoding. Frames that are shown in another are counted.
            counted = container.format.name == "avi" and stream.codec_context.has_b_frames
            if start > 0 and not counted:
                container.seek(first + int(start / unit), stream=stream)
            for index, frame in enumerate(container.decode(stream)):
                if counted:
                    yield index * self.frame_seconds, frame
                elif frame.pts is None:
                    raise FileError(self.path, "its frames have no times")
                else:
                    yield (frame.pts - first) * unit, frame

    def around(self, moment: float, count: int) -> list[tuple[float, "VideoFrame"]]:
        """`count` frames in a row, if it has as many, with the one nearest to `moment` in their middle."""
        window: deque[tuple[float, VideoFrame]] = deque(maxlen=count)
        ended = True
        for time, frame in self.decode(moment - (count + 1) * self.frame_seconds):
            if len(window) == count and abs(window[0][0] - moment) <= time - moment:
                ended = False
                break
            window.append((time, frame))
        if not window:
            raise FileError(self.path, DAMAGED)
        if moment > window[-1][0] + max(LONGEST_HOLD, 2 * self.frame_seconds) and ended:
            raise FileError(self.path, f"has no frames after {window[-1][0]:.2f} s; it may be cut")
        return list(window)

    def sharpest_moment(self, count: int, reporter: Reporter) -> float:
        """The middle of the `count` frames in a row that have the most detail."""
        window: deque[tuple[float, float]] = deque(maxlen=count)
        best, moment = 0.0, 0.0
        reporter.start("choosing frames", self.frames or None)
        for time, frame in self.decode():
            window.append((time, sharpness_of(frame)))
            if (total := sum(sharpness for _, sharpness in window)) > best:
                best, moment = total, (window[0][0] + time) / 2
            reporter.advance()
        return moment

    def picture(self, time: float, frame: "VideoFrame") -> Picture:
        """As stored, with its orientation in its tags. HDR comes tone-mapped to sRGB."""
        if frame.is_corrupt:
            raise FileError(self.path, f"its frame at {time:.2f} s is damaged")
        if frame.interlaced_frame:
            raise FileError(self.path, "is interlaced, so each frame holds two moments; deinterlace it first")
        if (frame.height, frame.width) != self.size:
            raise FileError(self.path, f"its frames change size by {time:.2f} s")
        pixels, exif = pixels_of(frame), exif_of(self.metadata, time, orientation_of(frame))
        codes = frame.color_primaries, frame.color_trc
        if frame.color_trc in HDR_CURVES:
            mapped = tone_map(to_depth(Picture(pixels).rgb, 16), *codes)
            return Picture(mapped, None, SRGB, exif, tone_mapped=HDR_CURVES[frame.color_trc])
        return Picture(pixels, None, profile_by_codes(*codes), exif)

    def check_moment(self, moment: float) -> None:
        if self.seconds and moment > self.seconds + 0.005:  # as it is printed
            raise UsageError(
                f"--at {moment:g} is past the end of {self.path}, which lasts {self.seconds:.2f} s"
            )


def read_clip(path: Path) -> Clip:
    """From its header alone."""
    with open_video(path) as stream:
        if stream.codec_context.codec_tag in DOLBY_ONLY:
            raise FileError(
                path, "is Dolby Vision HDR with no HLG or PQ picture beneath; export it as one of those"
            )
        whole = getattr(stream.container, "duration", None) or 0  # in microseconds
        seconds = (
            float(stream.duration * stream.time_base) if stream.duration and stream.time_base else whole / 1e6
        )
        rate = float(stream.average_rate or USUAL_RATE)
        return Clip(
            path,
            (stream.height, stream.width),
            stream.frames or round(seconds * rate),
            seconds,
            1 / rate,
            float(stream.sample_aspect_ratio or 1),
            dict(stream.container.metadata),
        )
