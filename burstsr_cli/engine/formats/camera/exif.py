"""What a file's tags say about the shot: camera, lens, time and exposure. No pixels are decoded."""

import io
import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import exifread
from PIL.ExifTags import Base as Tag

from burstsr_cli.engine.formats.camera.raw import open_raw
from burstsr_cli.engine.formats.pictures.headers import read_header

HEAD_BYTES = 1 << 18
# Containers that are not TIFF hold TIFF-style tags right after these marks: CR3's two boxes, RAF, MRW.
EMBEDDED_TAGS = {b"CMT1": 4, b"CMT2": 4, b"Exif\0\0": 6, b"\0TTW": 8}

logging.getLogger("exifread").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Shot:
    """Numbers that the file does not have are 0, and texts are empty."""

    path: Path
    size: tuple[int, int]  # of the visible mosaic: height, width
    make: str = ""
    model: str = ""
    serial: str = ""
    software: str = ""
    lens: str = ""
    time: datetime | None = None
    seconds: float = 0
    f_number: float = 0
    iso: float = 0
    focal_length: float = 0
    developed: bool = False  # a JPEG or the like

    @property
    def camera(self) -> str:
        return self.model if self.model.startswith(self.make[:5]) else f"{self.make} {self.model}".strip()

    @property
    def light(self) -> float:
        """In proportion to how bright this frame is, among those of one burst. 0 if unknown."""
        return self.seconds * (self.iso or 1) / (self.f_number or 1) ** 2


def exif_tags(path: Path) -> dict[str, Any]:
    """Tag values by bare name, from whichever directories hold them."""
    tags: dict[str, Any] = {}
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        parts: list[Any] = [file]
        if head[:2] not in (b"II", b"MM"):
            parts = [
                io.BytesIO(head[head.find(m) + skip :]) for m, skip in EMBEDDED_TAGS.items() if m in head
            ]
        for part in parts:
            with suppress(Exception):  # exifread raises anything on odd tags; LibRaw judges the file
                found = exifread.process_file(part, details=False, extract_thumbnail=False)
                tags |= {name.partition(" ")[2]: tag.values for name, tag in found.items() if tag.values}
    return tags


def time_taken(path: Path) -> str:
    """As the tags spell it, or empty."""
    tags = exif_tags(path)
    return str(tags.get("DateTimeOriginal") or tags.get("DateTime") or "")


def shot_from(path: Path, size: tuple[int, int], tags: dict[str, Any]) -> Shot:
    """`tags` are by EXIF's names."""

    def text(name: str) -> str:
        return tags[name].strip("\0 ") if isinstance(tags.get(name), str) else ""

    def number(name: str) -> float:
        with suppress(LookupError, TypeError, ValueError, ZeroDivisionError):
            value = float(tags[name][0] if isinstance(tags[name], list | tuple) else tags[name])
            return value if 0 < value < math.inf else 0
        return 0

    time = None
    with suppress(ValueError):
        time = datetime.strptime(text("DateTimeOriginal") or text("DateTime"), "%Y:%m:%d %H:%M:%S")
        time += timedelta(seconds=float("0." + (text("SubSecTimeOriginal") or text("SubsecTimeOriginal"))))
    make, model, serial, software, lens = map(
        text, ("Make", "Model", "BodySerialNumber", "Software", "LensModel")
    )
    seconds, f_number, iso, focal_length = map(
        number, ("ExposureTime", "FNumber", "ISOSpeedRatings", "FocalLength")
    )
    return Shot(path, size, make, model, serial, software, lens, time, seconds, f_number, iso, focal_length)


def read_shot(path: Path) -> Shot:
    """Of a RAW file."""
    tags = exif_tags(path)
    if "Tag 0x0017" in tags:  # where Panasonic keeps the ISO
        tags.setdefault("ISOSpeedRatings", tags["Tag 0x0017"])
    with open_raw(path) as raw:
        shot = shot_from(path, (raw.sizes.height, raw.sizes.width), tags)
        if tags:
            return shot
        other = raw.other  # as for Canon's CRW; LibRaw knows the tags too, at the price of decoding the file
        return replace(
            shot,
            time=other.timestamp if other.timestamp.year > 1970 else None,
            seconds=other.shutter_speed,
            f_number=other.aperture,
            iso=other.iso_speed,
            focal_length=other.focal_length,
        )


def read_picture_shot(path: Path) -> Shot:
    """Of a developed picture. Its `DateTime` says when it was last saved, and so does not count."""
    header = read_header(path)
    found = header.exif.image | header.exif.photo
    tags = {tag.name: found[tag] for tag in Tag if tag in found and tag != Tag.DateTime}
    return replace(shot_from(path, header.size, tags), developed=True)
