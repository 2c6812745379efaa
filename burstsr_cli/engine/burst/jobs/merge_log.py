"""What `infer` remembers for `submit` and `score`: its last output folder, and what each folder cost."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.storage.atomic import write_atomic
from burstsr_cli.engine.storage.documents import encode_json, read_json, validate
from burstsr_cli.engine.storage.fingerprints import digest
from burstsr_cli.engine.storage.folders import user_folder

CLOCK_SLACK = 2  # seconds: FAT rounds file times this much


class MergeRecord(BaseModel):
    version: Literal[1] = 1
    folder: str
    seconds_per_burst: float | None
    device: str
    model: str
    untrained: bool = False
    parameters: int | None = None
    multiply_adds: int | None = None  # for one burst


def record_path(folder: Path | None) -> Path:
    return user_folder("cache") / "merges" / f"{digest(str(folder.resolve())) if folder else 'last'}.json"


def record_merge(folder: Path, seconds_per_burst: float | None, device: str, model: str, **more: Any) -> None:
    """`seconds_per_burst` is None for a run that found everything done: the earlier timing then stays."""
    record = MergeRecord(
        folder=str(folder.resolve()), seconds_per_burst=seconds_per_burst, device=device, model=model, **more
    )
    with suppress(FileError):  # a read-only home must not fail a finished merge
        write_atomic(record_path(None), encode_json(record.model_dump()))
        if seconds_per_burst is not None:
            write_atomic(record_path(folder), encode_json(record.model_dump()))


def recall_merge(folder: Path | None = None, files: Iterable[Path] = ()) -> MergeRecord | None:
    """The last run of all, or the one that filled `folder`, unless one of its `files` has changed since."""
    path = record_path(folder)
    with suppress(FileError, OSError):
        recorded = path.stat().st_mtime + CLOCK_SLACK
        if all(file.stat().st_mtime <= recorded for file in files):
            return validate(MergeRecord, read_json(path), path)
    return None
