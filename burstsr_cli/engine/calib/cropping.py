"""Writing crops and their records. Panoramas are decoded, and crops drawn and encoded, side by side."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from burstsr_cli.engine.calib.contact_sheet import contact_sheet
from burstsr_cli.engine.calib.planning import KIND, CropJob
from burstsr_cli.engine.calib.rendering import crop
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.images import encode_rgb, to_float
from burstsr_cli.engine.formats.panoramas import HDR_SUFFIXES, panorama_width, read_panorama
from burstsr_cli.engine.formats.pictures.reading import to_integers
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.memory import free_memory
from burstsr_cli.engine.runtime.parallel import attempt, cores, thread_map
from burstsr_cli.engine.storage.fingerprints import identity
from burstsr_cli.engine.storage.outputs import Outputs, pending

PREVIEW_NAME = "preview.jpg"


def make_crops(
    jobs: Sequence[CropJob],
    inputs: Sequence[Path],
    out: Path,
    reporter: Reporter,
    preview: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
) -> int:
    """Write each job's picture and record into the folder `out`. Returns how many were written."""
    widths = readable_widths(jobs, reporter)
    jobs = [job for job in jobs if job.panorama in widths]
    outputs = Outputs(out, inputs, {}, overwrite, kind=KIND)

    def claim(job: CropJob) -> bool:
        camera = job.record.camera  # in a replay it is no setting: an edited record is simply redone
        outputs.settings = {"size": min(camera.width, camera.height)} if job.source else {"camera": camera}
        return outputs.wanted(targets(job, out), [job.panorama], [repr(job.record)])

    waiting: dict[Path, list[CropJob]] = {}
    for job in pending(jobs, claim, reporter, as_one_set=True):
        waiting.setdefault(job.panorama, []).append(job)
    outputs.note_skipped(reporter)
    outputs.settings = {}
    if preview and jobs:
        outputs.wanted([out / PREVIEW_NAME])

    def write(item: tuple[np.ndarray, CropJob]) -> None:
        panorama, job = item
        picture, *record = targets(job, out)
        outputs.write(picture, encode_crop(crop(panorama, job.record.camera), picture.suffix))
        for path in record:
            outputs.write(path, job.record.encode())
        reporter.advance()

    def loaded_jobs() -> Iterator[tuple[np.ndarray, CropJob]]:
        for path, panorama in zip(waiting, load_ahead({path: widths[path] for path in waiting}, workers)):
            if isinstance(panorama, Exception):
                reporter.fail(panorama)
                reporter.advance(len(waiting[path]))
                del widths[path]
            else:
                yield from ((panorama, job) for job in waiting[path])

    reporter.start("cropping", sum(map(len, waiting.values())))
    written = sum(1 for _ in thread_map(write, loaded_jobs(), workers))
    if preview and (made := [job.record for job in jobs if job.panorama in widths]):
        outputs.write(out / PREVIEW_NAME, encode_rgb(contact_sheet(made, out), ".jpg"))
    return written


def targets(job: CropJob, out: Path) -> list[Path]:
    """The picture, and its record unless that is the very file being replayed."""
    picture = out / job.record.name
    record = picture.with_suffix(".json")
    in_place = job.source and identity(job.source) == identity(record)
    return [picture] if in_place and job.record.original else [picture, record]


def readable_widths(jobs: Sequence[CropJob], reporter: Reporter) -> dict[Path, int]:
    widths = {}
    for path in dict.fromkeys(job.panorama for job in jobs):
        try:
            widths[path] = panorama_width(path)
        except (FileError, OSError) as error:
            reporter.fail(error)
    return widths


def load_ahead(widths: dict[Path, int], workers: int | None) -> Iterator[np.ndarray | Exception]:
    """Each panorama or its error, in order, with as many in decoding at once as memory allows."""
    load = attempt(read_panorama)
    bytes_each = [
        w * w // 2 * (30 if path.suffix.lower() in HDR_SUFFIXES else 12) for path, w in widths.items()
    ]
    room = free_memory() // (4 * max(bytes_each, default=1))
    return thread_map(load, widths, min(room, workers or cores())) if room else map(load, widths)


def encode_crop(picture: np.ndarray, suffix: str) -> bytes:
    if picture.dtype == np.uint16 and suffix.lower() in (".jpg", ".jpeg", ".webp"):
        picture = to_integers(to_float(picture))
    return encode_rgb(picture, suffix)
