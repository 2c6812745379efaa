"""Data sets of bursts in PNG files: NTIRE's challenge ones, BurstSR and RealBSR-RAW."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.pipeline import Colour, camera_to_srgb
from burstsr_cli.engine.formats.datasets.challenge import (
    FRAME_NAME,
    TRUTH_NAME,
    read_counts,
    read_frames,
    to_linear,
)
from burstsr_cli.engine.formats.datasets.pickles import Metadata, read_metadata
from burstsr_cli.engine.formats.listing import entries

PHONE_FOLDER = re.compile(r"samsung_\d+", re.IGNORECASE)
SENSOR_NAME = "im_raw.png"
REALBSR_FRAME = re.compile(r".+_x1_\d+\.png", re.IGNORECASE)
REALBSR_TRUTH = re.compile(r".+_x4_rgb\.png", re.IGNORECASE)
SENSOR_COUNTS = re.compile(rf"im_raw\.png|{REALBSR_FRAME.pattern}|{REALBSR_TRUTH.pattern}", re.IGNORECASE)
REAL_TEST_2022 = re.compile(r"realworld.test.2022|track2.2022.test.set", re.IGNORECASE)
METADATA_NAME = re.compile(r"meta_info\.(pkl|json)|.+_x4\.pkl", re.IGNORECASE)
FRAME_NUMBER = re.compile(r"\d+(?=(.im_raw)?\.png$)", re.IGNORECASE)  # in a frame's path
SPLITS = ("val", "test", "train")
PHONE_PEAK, DSLR_PEAK = 1023, 16383
RGB = [0, 1, -1]  # of a burst's planes, and of a camera's three or four levels
ZOOM = 8  # truth pixels a plane pixel, in the challenges


def child(folder: Path, name: str) -> Path:
    """`folder / name`, in the letter case that it has on disk."""
    if (folder / name).exists() or not folder.is_dir():
        return folder / name
    return next((path for path in folder.iterdir() if path.name.lower() == name.lower()), folder / name)


def matching(pattern: re.Pattern[str], paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if pattern.fullmatch(path.name)]


def metadata_file(image: Path) -> Path | None:
    return next(iter(matching(METADATA_NAME, entries(image.parent))), None)


def metadata_of(image: Path) -> Metadata:
    if not (path := metadata_file(image)):
        raise FileError(image, "its metadata (the .pkl file beside it) is missing")
    return read_metadata(path)


def black_levels(metadata: Metadata, planes: int) -> np.ndarray:
    black = metadata.numbers("black_level", (4,), (planes,))
    return black[RGB if planes == 3 else slice(None), None, None].astype(np.float32)


def light(metadata: Metadata, group: str) -> float:
    """Exposure time x ISO / f-number^2."""
    keys = [f"{group} {tag}" for tag in ("ExposureTime", "ISOSpeedRatings", "FNumber")]
    time, iso, f_number = (float(metadata.numbers(key)) for key in keys)
    if min(time, iso, f_number) <= 0:
        raise FileError(metadata.path, "exposure time, ISO and f-number must be above 0")
    return time * iso / f_number**2


def view_colours(metadata: Metadata) -> Colour:
    if "cam2rgb" in metadata.fields:
        gains = np.array([metadata.numbers("red_gain"), 1, metadata.numbers("blue_gain")])
        matrix = metadata.numbers("cam2rgb", (3, 3))
    else:
        gains = metadata.numbers("cam_wb", (3,), (4,))[RGB]
        if "rgb_xyz_matrix" in metadata.fields:
            rows = metadata.numbers("rgb_xyz_matrix", (4, 3), (3, 3))
            rows = rows[rows.any(1)][:3]  # the second green's row is empty, and is the third or the last
            matrix = camera_to_srgb(rows) if np.linalg.matrix_rank(rows) == 3 else np.eye(3)
        else:
            matrix = metadata.numbers("color_matrix", (3, 4), (3, 3))[:, :3]
    if gains.min() <= 0:
        raise FileError(metadata.path, "its white-balance gains must be above 0")
    return Colour(gains / gains[1], matrix if matrix.any() else np.eye(3))


@dataclass(frozen=True)
class StoredBurst:
    """Where one burst's files are. Only the methods read them."""

    name: str
    folder: Path
    frames: tuple[Path, ...] = ()
    truth: Path | None = None

    @property
    def track(self) -> Literal["challenge", "real"]:
        images = (*self.frames[:1], self.truth)
        if any(path and SENSOR_COUNTS.fullmatch(path.name) for path in images):
            return "real"
        # The real test set of 2022 is stored like a challenge one, so only its name tells.
        above = self.folder.absolute().parts[-3:-1]
        return "real" if not self.truth and any(map(REAL_TEST_2022.fullmatch, above)) else "challenge"

    def read(self, count: int | None = None) -> np.ndarray:
        """The first `count` frames (default: all): float32 (N, 4, h, w), linear R, G, G, B.

        Black is 0 and negatives are kept. A prediction must be on this same scale.
        """
        if not (frames := self.frames[:count]):
            raise FileError(self.folder, "holds no frames")
        counts = read_frames(frames)
        if FRAME_NAME.fullmatch(frames[0].name):
            return to_linear(counts)
        if REALBSR_FRAME.fullmatch(frames[0].name):
            return (counts - black_levels(metadata_of(frames[0]), 4)) / DSLR_PEAK
        return (counts - np.stack([black_levels(metadata_of(path), 4) for path in frames])) / PHONE_PEAK

    def read_truth(self) -> np.ndarray:
        """float32 (3, H, W), linear camera RGB with black at 0. BurstSR's gets the phone's exposure."""
        if not self.truth:
            raise FileError(self.folder, "has no truth")
        counts = read_counts(self.truth, 3)
        if not SENSOR_COUNTS.fullmatch(self.truth.name):
            return to_linear(counts)
        camera, exposure = metadata_of(self.truth), 1.0
        if self.truth.name.lower() == SENSOR_NAME:
            if not self.frames:
                raise FileError(self.folder, "holds no frames, and the truth's exposure depends on them")
            exposure = light(metadata_of(self.frames[0]), "Image") / light(camera, "EXIF")
        return (counts - black_levels(camera, 3)) * (exposure / DSLR_PEAK)

    def colours(self, of_truth: bool = False) -> Colour | None:
        """How to view the frames, or the truth, which in BurstSR comes from another camera."""
        images = [path for path in (*self.frames[:1], self.truth) if path]
        for image in reversed(images) if of_truth else images:
            if path := metadata_file(image):
                return view_colours(read_metadata(path))
        return None

    def noise(self) -> tuple[float, float] | None:
        """The shot and read noise that a simulated burst was made with, if its metadata has them."""
        for image in filter(None, (self.truth, *self.frames[:1])):
            with suppress(FileError):
                metadata = metadata_of(image)
                return float(metadata.numbers("shot_noise_level")), float(
                    metadata.numbers("read_noise_level")
                )
        return None

    def files(self) -> list[Path]:
        """The frames, the truth and their metadata."""
        images = [path for path in (*self.frames, self.truth) if path]
        beside = {path.parent: path for path in images}.values()
        return images + [file for path in beside if path.parent.is_dir() and (file := metadata_file(path))]


def burst_in(folder: Path) -> StoredBurst:
    """The burst that this folder belongs to. It has neither frames nor truth if there is none."""
    named = folder.resolve() if folder.name in ("", "..") else folder.absolute()
    found = entries(folder)
    if named.parent.name.lower() in ("bursts", "gt"):
        halves = [child(child(named.parents[1], half), named.name) for half in ("bursts", "gt")]
        found += [path for half in halves if half != named and half.is_dir() for path in entries(half)]
    frames = matching(FRAME_NAME, found) or matching(REALBSR_FRAME, found)
    frames = frames or [child(phone, SENSOR_NAME) for phone in matching(PHONE_FOLDER, found)]
    truths = [path for path in found if path.name.lower() == TRUTH_NAME] + matching(REALBSR_TRUTH, found)
    truths += [child(path, SENSOR_NAME) for path in found if path.name.lower() == "canon" and path.is_dir()]
    if truths and not frames and not truths[0].exists():
        truths = []  # photos in a folder that happens to be named canon
    return StoredBurst(named.name, folder, tuple(frames), truths[0] if truths else None)


def expect_first_frames(bursts: list[StoredBurst]) -> list[StoredBurst]:
    """Where a set counts from 0, a burst that lost frame 0 must fail, and not merge on to another frame."""

    def first_number(burst: StoredBurst) -> int | None:
        number = FRAME_NUMBER.search(str(burst.frames[0])) if burst.frames else None
        return int(number[0]) if number else None

    def with_first(burst: StoredBurst) -> StoredBurst:
        return replace(burst, frames=(Path(FRAME_NUMBER.sub("00", str(burst.frames[0]))), *burst.frames))

    from_zero = 0 in map(first_number, bursts)
    return [with_first(burst) if from_zero and first_number(burst) else burst for burst in bursts]


def scan(path: Path, split: str = "val") -> list[StoredBurst]:
    """Every burst or truth of the set at `path`, with those folders that have lost their files."""
    if not path.is_dir():
        return []
    if (single := burst_in(path)).frames or single.truth:
        return [single]
    folders = [folder for folder in entries(path) if folder.is_dir()]
    by_name = {folder.name.lower(): folder for folder in folders}
    halves = [by_name[half] for half in ("bursts", "gt") if half in by_name]
    if merged := {burst.name: burst for half in reversed(halves) for burst in scan(half)}:
        return list(merged.values())
    for name in (split, *SPLITS):
        if name in by_name and (bursts := scan(by_name[name])):
            return bursts
    bursts = [burst_in(folder) for folder in folders]
    patterns = {re.sub(r"\d", "0", burst.name) for burst in bursts if burst.frames or burst.truth}
    if not patterns and len(folders) == 1 and not folders[0].is_symlink():
        return scan(folders[0], split)  # the folder that an archive unpacks into
    return expect_first_frames([burst for burst in bursts if re.sub(r"\d", "0", burst.name) in patterns])


def find_bursts(path: Path, split: str = "val") -> list[StoredBurst]:
    """The bursts of a set, given its root, its `bursts/` or `gt/` folder, or one burst's folder.

    A root with splits gives `split`, or else the first it has of val, test and train. Other layouts give [].
    """
    bursts = scan(path, split)
    return bursts if any(burst.frames for burst in bursts) else []


def require_bursts(path: Path, split: str = "val") -> list[StoredBurst]:
    if not (bursts := find_bursts(path, split)):
        raise FileError(path, "holds no bursts in the layout of the challenge sets, BurstSR or RealBSR-RAW")
    return bursts
