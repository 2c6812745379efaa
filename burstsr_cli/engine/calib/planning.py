"""Which crops to make: drawn at random, given by hand, or replayed from records."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from burstsr_cli.engine.calib.camera import (
    FILM_WIDTH,
    SHORT_SIDE,
    Camera,
    Size,
    focal_for_angle,
    random_camera,
)
from burstsr_cli.engine.calib.records import Record, read_record
from burstsr_cli.engine.calib.rendering import check_camera
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.listing import distinct_names, find_files
from burstsr_cli.engine.formats.panoramas import PANORAMA_SUFFIXES
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.destination import without_results
from burstsr_cli.engine.storage.fingerprints import digest

KIND = "calib crops"  # by which the ledger knows its results
USUAL_FOCAL = 30  # mm: the median of the random cameras
RESOLUTION = re.compile(r"(?i)(?:[_-](\d{1,2})k)?(?:\.hdr|\.exr)?$")


@dataclass(frozen=True)
class CropJob:
    panorama: Path
    record: Record
    source: Path | None = None  # the record's file, in a replay


def find_records(root: Path, out: Path, reporter: Reporter) -> list[Path]:
    """Our own count too, as replaying them is what they are for."""
    return without_results(out, [root], find_files([root], {".json"}, "crop records"), reporter=reporter)


def find_panoramas(root: Path, out: Path, reporter: Reporter) -> dict[str, Path]:
    paths = without_results(out, [root], find_files([root], PANORAMA_SUFFIXES, "panoramas"), KIND, reporter)
    return dict(zip(distinct_names(paths), paths))


def numbered(name: str, path: Path, cameras: Iterable[Camera], suffix: str | None) -> Iterator[CropJob]:
    for index, camera in enumerate(cameras):
        check_camera(camera)
        yield CropJob(path, Record(name, f"{name}-{index}{suffix or '.jpg'}", camera))


def random_jobs(
    panoramas: dict[str, Path], size: Size | None, suffix: str | None, count: int, seed: int
) -> list[CropJob]:
    """A panorama's cameras follow from the seed and its name alone, whatever else is in its folder."""
    jobs: list[CropJob] = []
    for name, path in panoramas.items():
        rng = np.random.default_rng([seed, int(digest(folded(name)), 16)])
        cameras = [random_camera(rng, index, count, size or SHORT_SIDE) for index in range(count)]
        jobs += numbered(name, path, cameras, suffix)
    return jobs


def view_jobs(
    panoramas: dict[str, Path],
    size: Size | None,
    suffix: str | None,
    yaw: float = 0,
    pitch: float = 0,
    roll: float = 0,
    focal: float | None = None,
    hfov: float | None = None,
    distortion: float = 0,
) -> list[CropJob]:
    """The same view of each panorama, 4:3 unless `size` has both sides. Angles in degrees, `focal` in mm."""
    size = size or SHORT_SIDE
    width, height = (size * 4 // 3, size) if isinstance(size, int) else size
    if hfov is None:
        f_px = (USUAL_FOCAL if focal is None else focal) * width / FILM_WIDTH
    elif focal is None:
        f_px = focal_for_angle(math.radians(hfov), width, distortion)
    else:
        raise UsageError("give --focal or --hfov, not both")
    camera = Camera(
        width, height, f_px, math.radians(yaw), math.radians(pitch), math.radians(roll), distortion
    )
    return [job for name, path in panoramas.items() for job in numbered(name, path, [camera], suffix)]


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def split_resolution(name: str) -> tuple[str, int]:
    """`hall_8k` and `Hall_8k.hdr` give ("hall", 8)."""
    found = RESOLUTION.search(name)
    assert found  # the pattern also matches nothing, at the end
    return folded(name[: found.start()]), int(found[1] or 0)


class PanoramaIndex:
    """Finds a panorama by its whole name, or failing that by its name at another resolution, the highest."""

    def __init__(self, panoramas: dict[str, Path]):
        self.exact = panoramas
        self.by_stem: dict[str, list[Path]] = defaultdict(list)
        self.by_base: dict[str, list[Path]] = defaultdict(list)
        for path in panoramas.values():
            self.by_stem[folded(path.stem)].append(path)
            self.by_base[split_resolution(path.stem)[0]].append(path)

    def find(self, name: str) -> Path:
        if name in self.exact:
            return self.exact[name]
        paths = self.by_stem[folded(name)] or self.by_base[split_resolution(name)[0]]
        if not paths:
            raise UsageError(f"there is no panorama named '{name}'")
        highest = max(split_resolution(path.stem)[1] for path in paths)
        first, *others = (path for path in paths if split_resolution(path.stem)[1] == highest)
        if others:
            raise UsageError(f"the panorama '{name}' could be {first} or {others[0]}; remove one")
        return first


def replay_jobs(
    panoramas: dict[str, Path],
    files: Sequence[Path],
    size: int | None,
    suffix: str | None,
    reporter: Reporter,
) -> list[CropJob]:
    """The crops that the records in `files` describe, at another size or in another format if given."""
    index, jobs = PanoramaIndex(panoramas), []
    owners: dict[str, Path] = {}
    reporter.start("reading records", len(files))
    for file in files:
        try:
            record = read_record(file)
            if size:
                record = record.resized(size)
            if suffix:
                record = replace(record, name=Path(record.name).stem + suffix)
            check_camera(record.camera)
            if (owner := owners.setdefault(folded(Path(record.name).stem), file)) != file:
                raise FileError(file, f"names the same crop as {owner}")
            jobs.append(CropJob(index.find(record.panorama), record, file))
        except UsageError as error:
            reporter.fail(FileError(file, str(error)))
        except (FileError, OSError) as error:
            reporter.fail(error)
        reporter.advance()
    return jobs
