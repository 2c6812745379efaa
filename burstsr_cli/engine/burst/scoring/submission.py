"""Checking predictions against the challenge's rules, and packing them."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from burstsr_cli.engine.burst.scoring.predictions import (
    check_names,
    find_predictions,
    read_prediction,
)
from burstsr_cli.engine.errors import FileError, some_of
from burstsr_cli.engine.formats.datasets.burst_sets import ZOOM, require_bursts
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.runtime.parallel import run_batch
from burstsr_cli.engine.storage.outputs import Outputs
from burstsr_cli.engine.storage.settings import find_dataset, load_settings


@dataclass(frozen=True)
class OfficialSet:
    title: str
    side: int
    dataset: str | None = None  # where its burst names come from; None if they are 0000, 0001, ...


OFFICIAL_SETS = {
    300: OfficialSet("the challenge validation set", 384),
    500: OfficialSet("the challenge test set", 384),
    882: OfficialSet("the BurstSR validation set", 640, "burstsr-val"),
    639: OfficialSet("the BurstSR test set", 640, "burstsr-test"),
}


@dataclass(frozen=True)
class Submission:
    title: str  # of the set that it answers
    files: dict[str, Path]  # by burst name


def official_set(folder: Path, count: int) -> OfficialSet:
    if count not in OFFICIAL_SETS:
        counts = ", ".join(map(str, sorted(OFFICIAL_SETS)))
        raise FileError(
            folder,
            f"holds {count} predictions, and the official sets have {counts}; name your set with --bursts",
        )
    return OFFICIAL_SETS[count]


def check_submission(folder: Path, bursts_at: Path | None = None, reporter: Reporter = QUIET) -> Submission:
    """Check names, count, size, depth and range, against `bursts_at` or the official set of this count."""
    files = find_predictions(folder)
    official = None if bursts_at else official_set(folder, len(files))
    if official and official.dataset and official.dataset in load_settings().datasets:
        bursts_at = find_dataset(official.dataset)
    bursts = {burst.name: burst for burst in require_bursts(bursts_at)} if bursts_at else {}
    if not bursts and official and official.dataset:
        reporter.note("the names were not checked; --bursts checks them against the set's folders")
    elif extra := check_names(folder, files, bursts or dict.fromkeys(f"{i:04d}" for i in range(len(files)))):
        raise FileError(folder, f"holds files that belong to no burst of the set: {some_of(extra)}")

    def check(name: str) -> None:
        if not name.isprintable():
            raise FileError(files[name], "its name is not plain text, which an archive needs")
        planes = [official.side // ZOOM] * 2 if official else bursts[name].read(1).shape[2:]
        read_prediction(files[name], tuple(ZOOM * side for side in planes))

    list(run_batch("checking", check, list(files), reporter))
    return Submission(official.title if official else str(bursts_at), files)


def write_archive(
    submission: Submission, target: Path, overwrite: bool = False, reporter: Reporter = QUIET
) -> None:
    """A flat ZIP. The same predictions give the same bytes."""
    outputs = Outputs(target, submission.files.values(), {}, overwrite, kind="submit")
    if outputs.wanted([target], submission.files.values()):
        reporter.start("packing", len(submission.files))
        with outputs.open(target) as file, zipfile.ZipFile(file, "w") as archive:
            for name, path in submission.files.items():
                entry = zipfile.ZipInfo(f"{name}.png")  # stored, as PNG is compressed already
                entry.external_attr = 0o644 << 16
                archive.writestr(entry, path.read_bytes())
                reporter.advance()
    outputs.note_skipped(reporter)
