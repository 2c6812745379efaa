"""What a RAW file says of its shot, to pass on to a merge: EXIF, the lens, the location and the preview."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from html import unescape
from pathlib import Path

import cv2
import numpy as np
import rawpy
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import IFDRational, ImageFileDirectory_v2

from burstsr_cli.engine.formats.camera.dng import shot_tags
from burstsr_cli.engine.formats.camera.exif import Shot
from burstsr_cli.engine.formats.camera.raw import open_raw
from burstsr_cli.engine.formats.camera.tags import Tags, rational
from burstsr_cli.engine.formats.pictures.tags import Directory, Exif

HEAD_BYTES = 1 << 22  # holds the tags of the files that are not TIFF, and any maker's notes
OF_THE_IMAGE = Tag.Make, Tag.Model, Tag.DateTime, Tag.Artist, Tag.Copyright
# What still holds after the merge. The rest describes the sensor's pixels, or can tell who took it where.
OF_THE_PHOTO = [
    Tag[name]
    for name in """
    ExposureTime FNumber ExposureProgram ISOSpeedRatings SensitivityType RecommendedExposureIndex
    DateTimeOriginal DateTimeDigitized OffsetTime OffsetTimeOriginal OffsetTimeDigitized SubsecTimeOriginal
    ExposureBiasValue MaxApertureValue SubjectDistance MeteringMode LightSource Flash FocalLength
    FocalLengthIn35mmFilm ExposureMode WhiteBalance LensSpecification LensMake LensModel
    """.split()  # noqa: SIM905
]
# Where makers' notes have the lens, after ExifTool's tag tables (Phil Harvey) and LibRaw's source.
NIKON_KIND, NIKON_RANGE = 0x83, 0x84
NIKON_D, NIKON_G, NIKON_VR = 2, 4, 8  # bits of the kind
CANON_SETTINGS, CANON_NAME = 0x01, 0x95
CANON_FOCAL = slice(23, 26)  # of the settings: longest, shortest, units a millimetre
OLYMPUS_EQUIPMENT, OLYMPUS_NAME = 0x2010, 0x203
PANASONIC_NAME = 0x51
FUJI_RANGE = range(0x1404, 0x1408)
# Names that tell the lens's maker. The camera's make would not: the lens may be another firm's.
LENS_MAKERS = {
    "Sigma": r"sigma|\| (Art|Contemporary|Sports)",
    "Tamron": "tamron",
    "Nikon": "nikon|nikkor",
    "Canon": r"canon|^(EF|RF|TS-E)(-[SM])? ?\d",
    "Olympus": "olympus|zuiko",
    "Panasonic": "lumix",
    "Fujifilm": r"^(XF|XC|GF)\d",
}


def read_directory(block: bytes, offset: int, order: bytes | None = None) -> Directory:
    """The directory at `offset`, whose own offsets count from the start of `block` as well."""
    order = order or block[:2]
    with suppress(Exception):  # Pillow raises anything on odd tags
        directory = ImageFileDirectory_v2(prefix=order)
        file = io.BytesIO(block)
        file.seek(offset)
        directory.load(file)
        return dict(directory)
    return {}


def first_directory(block: bytes) -> Directory:
    return read_directory(block, int.from_bytes(block[4:8], "little" if block[:2] == b"II" else "big"))


def tag_blocks(content: bytes) -> Iterator[tuple[bytes, Directory, Directory, Directory]]:
    """Each TIFF-like block, with its image, photo and location tags: the file itself, then its JPEG's."""
    head = content[:HEAD_BYTES]
    if b"ftypcrx" in head[:16]:  # CR3 has a box for each directory
        boxes = [head[head.find(name) + len(name) :] for name in (b"CMT1", b"CMT2", b"CMT4")]
        yield b"", first_directory(boxes[0]), first_directory(boxes[1]), first_directory(boxes[2])
    embedded = [head[found.end() :] for found in [re.search(b"Exif\0\0(?=II|MM)", head)] if found]
    for block in [content] * (head[:2] in (b"II", b"MM")) + embedded:
        image = first_directory(block)
        photo, location = (
            read_directory(block, image[to]) if to in image else {} for to in (IFD.Exif, IFD.GPSInfo)
        )
        yield block, image, photo, location


def range_name(lens_range: tuple[float, ...]) -> str:
    """Such as "18-55mm f/3.5-5.6", which editors match against their lens profiles."""
    focal, aperture = (
        "-".join(dict.fromkeys(f"{round(float(value), 1):g}" for value in pair if value > 0))
        for pair in (lens_range[:2], lens_range[2:])
    )
    return f"{focal}mm" + (f" f/{aperture}" if aperture else "")


def lens_in_notes(note: bytes, block: bytes, make: str) -> tuple[str, tuple[float, ...]]:
    """The lens's name and range, as far as the maker's `note` inside the TIFF `block` has them."""
    start = block.find(note, 0, HEAD_BYTES)
    if note.startswith(b"Nikon\0\2"):
        found = first_directory(note[10:])
        kind, lens_range = bytes(found[NIKON_KIND])[0], found[NIKON_RANGE]
        series = "G" if kind & NIKON_G else "D" if kind & NIKON_D else ""
        return range_name(lens_range) + series + " VR" * bool(kind & NIKON_VR) if lens_range[
            0
        ] else "", lens_range
    if note.startswith((b"OLYMPUS\0", b"OM SYSTEM\0")):
        order = 8 if note.startswith(b"OLYMPUS") else 12
        equipment = read_directory(note, order + 4, note[order : order + 2])[OLYMPUS_EQUIPMENT]
        return read_directory(note, equipment, note[order : order + 2])[OLYMPUS_NAME], ()
    if note.startswith(b"FUJIFILM"):
        found = read_directory(note, int.from_bytes(note[8:12], "little"), b"II")
        return "", tuple(found[code] for code in FUJI_RANGE)
    if note.startswith(b"Panasonic"):
        return read_directory(block, start + 12)[PANASONIC_NAME], ()
    if make.startswith("Canon"):
        found = read_directory(block, start)
        longest, shortest, units = found.get(CANON_SETTINGS, ())[CANON_FOCAL] or (0, 0, 1)
        return found.get(CANON_NAME, ""), (shortest / (units or 1), longest / (units or 1), 0, 0)
    return "", ()


def lens_in_xmp(tags: Tags) -> str:
    """DNG converters put the name there that they have worked out from the maker's notes."""
    packet = tags.get(Tag.XMLPacket, (0, b""))[1]
    text = packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)
    found = re.search(r'aux:Lens(?:="|>)([^"<]+)', text)
    return unescape(found[1]) if found else ""


def cleaned(text: object) -> str:
    """Cameras pad their texts, and write dashes for a lens that they do not know."""
    return text.partition("\0")[0].strip(" -") if isinstance(text, str) else ""


def lens_tags(names: list[object], ranges: list[object], make: object) -> Directory:
    """From the first name and the first range that are any good."""
    known = [
        r for r in ranges if isinstance(r, tuple) and len(r) == 4 and isinstance(r[0], IFDRational | float)
    ]
    lens_range = next((r for r in known if r[0] > 0), ())
    name = next(filter(None, map(cleaned, names)), range_name(lens_range) if lens_range else "")
    by_name = (maker for maker, sign in LENS_MAKERS.items() if re.search(sign, name, re.IGNORECASE))
    unknown = IFDRational(0, 0)
    tags = {
        Tag.LensModel: name,
        Tag.LensMake: cleaned(make) or next(by_name, ""),
        Tag.LensSpecification: tuple(
            rational(float(value)) if value > 0 else unknown for value in lens_range
        ),
    }
    return {code: value for code, value in tags.items() if value}


def read_metadata(shot: Shot, tags: Tags) -> Exif:
    """The frame's EXIF for a merge to carry. `tags` are a DNG's own."""
    image: Directory = {}
    photo: Directory = {}
    location: Directory = {}
    noted: tuple[str, tuple[float, ...]] = "", ()
    for block, own_image, own_photo, own_location in tag_blocks(shot.path.read_bytes()):
        image, photo, location = own_image | image, own_photo | photo, location or own_location
        with suppress(LookupError, TypeError, ValueError, AttributeError):  # makers' notes come in any shape
            noted = lens_in_notes(own_photo[Tag.MakerNote], block, shot.make)
    with open_raw(shot.path) as raw:
        libraws = raw.lens
    names = [photo.get(Tag.LensModel), libraws.model, lens_in_xmp(tags), noted[0]]
    ranges = [photo.get(Tag.LensSpecification), image.get(Tag.LensInfo), noted[1]]
    ranges.append((libraws.min_focal, libraws.max_focal, 0, 0))
    lens = lens_tags(names, ranges, photo.get(Tag.LensMake, libraws.make))

    basics = {code: value for code, (_, value) in shot_tags(shot).items()}  # also of files without EXIF
    photo = {code: value for code, value in (image | photo).items() if not is_lens_tag(code)}
    return Exif(
        image={code: text for code in OF_THE_IMAGE if (text := cleaned((basics | image).get(code)))},
        photo=basics[IFD.Exif] | {code: photo[code] for code in OF_THE_PHOTO if code in photo} | lens,
        location=location,
    )


def is_lens_tag(code: int) -> bool:
    return code in (Tag.LensSpecification, Tag.LensMake, Tag.LensModel)


def read_preview(path: Path) -> np.ndarray | None:
    """The picture that the camera put in the file, as 8-bit RGB, if there is one that can be read."""
    with open_raw(path) as raw, suppress(rawpy.LibRawError, cv2.error):
        preview = raw.extract_thumb().data
        if isinstance(preview, bytes):
            return cv2.imdecode(
                np.frombuffer(preview, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
            )
        return preview if preview.dtype == np.uint8 and preview.shape[2:] == (3,) else None
    return None
