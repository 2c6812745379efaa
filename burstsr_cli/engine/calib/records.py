"""The published record of a crop: `[panorama, crop file, {parameters}]`, with angles in radians."""

from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from burstsr_cli.engine.calib.camera import Camera
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.storage.documents import encode_json, read_json, validate

CROP_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp")


class Parameters(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    yaw: float
    pitch: float
    roll: float
    f_px: PositiveFloat
    height: PositiveInt
    width: PositiveInt
    spherical_distortion: float


@dataclass(frozen=True)
class Record:
    panorama: str
    name: str  # the crop's file name
    camera: Camera
    original: dict[str, Any] | None = None  # the parameters as they were read, to write them unchanged

    def encode(self) -> bytes:
        camera = self.camera
        parameters = self.original or {
            "yaw": camera.yaw,
            "pitch": camera.pitch,
            "roll": camera.roll,
            "vfov": None,
            "focal_length_35mm_eq": camera.focal_mm,
            "f_px": camera.f_px,
            "height": camera.height,
            "width": camera.width,
            "spherical_distortion": camera.distortion,
            "offset": None,
        }
        return encode_json([self.panorama, self.name, parameters])

    def resized(self, short_side: int) -> "Record":
        return replace(self, camera=self.camera.resized(short_side), original=None)


def read_parts(path: Path) -> tuple[str, str, dict[str, Any]]:
    match read_json(path):
        case [str() | int() as panorama, str(name), dict(parameters)]:
            return str(panorama), name, parameters
    raise FileError(path, "not a crop record, which is [panorama, crop file, {parameters}]")


def read_record(path: Path) -> Record:
    panorama, name, fields = read_parts(path)
    if PureWindowsPath(name).name != name or name.startswith(".") or not name.isprintable():
        raise FileError(path, f"the crop's name '{name}' must be a plain file name, without folders")
    if not name.lower().endswith(CROP_SUFFIXES):
        raise FileError(path, f"the crop's name '{name}' must end in one of {', '.join(CROP_SUFFIXES)}")
    try:
        encode_json(fields)
    except ValueError as error:
        raise FileError(path, "holds a number that is not finite") from error
    p = validate(Parameters, fields, path)
    camera = Camera(p.width, p.height, p.f_px, p.yaw, p.pitch, p.roll, p.spherical_distortion)
    return Record(panorama, name, camera, fields)
