"""Installing an entry of the catalogue: whole or not at all.

The work is done in the hidden folder `.NAME.partial`. The set takes its place once it has been checked,
and only then does the config hear of it.
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from burstsr_cli.engine.downloads.archives import ArchiveError
from burstsr_cli.engine.downloads.catalogue import Entry, Source
from burstsr_cli.engine.downloads.exchange import plan_exchange
from burstsr_cli.engine.downloads.polyhaven import list_panoramas
from burstsr_cli.engine.downloads.receipts import (
    RECEIPT,
    UNFINISHED,
    Receipt,
    origin_of,
    places_of,
    read_receipt,
)
from burstsr_cli.engine.downloads.space import check_space
from burstsr_cli.engine.downloads.transfer import LinkError, expand, fetch
from burstsr_cli.engine.downloads.unpacking import LayoutError, copy_weights, unpack
from burstsr_cli.engine.errors import BurstsrError, FileError, UsageError
from burstsr_cli.engine.formats.listing import entries
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.storage.config_keys import existing_path, store
from burstsr_cli.engine.storage.folders import user_folder


def install(
    entry: Entry,
    origins: Sequence[str] = (),
    parent: Path | None = None,
    count: int = 10,
    overwrite: bool = False,
    reporter: Reporter = QUIET,
) -> Path:
    """Install in `parent`/NAME, from `origins` (files, folders, URLs) or else the entry's own sources."""
    known = existing_path(entry.key)
    target = choose_folder(entry, parent, known)
    given = [parse_origin(origin, target) for origin in origins]
    asked, old = Receipt(origin_of(given), places_of(given), {}), read_receipt(target)
    whole = old.origin != UNFINISHED if old else bool(known)
    have: set[str] = set()
    if old and whole and entry.api and not (given or overwrite):
        have = {path.stem for path in entries(target)}
    keep = whole and not overwrite and not 0 < len(have) < count
    place = known or installed_path(entry, target)
    if keep and (not given or (old and old.origin == asked.origin)):
        reporter.note(f"{entry.name} is installed already; --overwrite installs it again")
        if not known:
            store(entry.key, str(place))
        return place
    if keep and not (old and all(isinstance(source, Path) for source in given)):
        raise installed_otherwise(entry, place, "from another source")
    if target.exists() and not old and (target.is_file() or any(target.iterdir())):
        raise FileError(target, "exists, and burstsr did not make it; move it, or choose another --out")
    if not given and not entry.has_source:
        raise BurstsrError(f"{entry.name} has no live source. {way_out(entry)}")

    with workshop(target) as work:
        try:
            sources = given or own_sources(entry, work, count - len(have), have, reporter)
            if sources or not have:
                build(entry, sources, work, reporter)
        except LinkError as error:
            raise BurstsrError(f"{error}. {way_out(entry)}") from error
        exchange = plan_exchange(entry, target, work / "new", adding=bool(have))
        if keep and old and (loss := exchange.loss(same_place=old.places == asked.places)):
            raise installed_otherwise(entry, place, f"and {loss}")
        exchange.check_room()
        exchange.carry_out(work, old if old and have else asked, reporter)
        store(entry.key, str(installed_path(entry, target)))
    return installed_path(entry, target)


def installed_otherwise(entry: Entry, place: Path, difference: str) -> FileError:
    return FileError(place, f"{entry.name} is installed already, {difference}; --overwrite replaces it")


def choose_folder(entry: Entry, parent: Path | None, known: Path | None) -> Path:
    """Without a `parent`, a set stays where an earlier download has put it."""
    if known and not parent:
        earlier = known.parent if entry.weights else known
        if earlier.name == entry.name and (earlier / RECEIPT).exists():
            return earlier
    return (parent or user_folder("data")).absolute() / entry.name


def installed_path(entry: Entry, folder: Path) -> Path:
    return next(folder.glob(f"{entry.name}.*"), folder) if entry.weights else folder


def way_out(entry: Entry) -> str:
    advice = f"Get it by other means, and run `burstsr download {entry.name} --from FILE|URL`."
    return f"{advice} {entry.hint}".strip()


def parse_origin(origin: str, target: Path) -> Source | Path:
    if re.match(r"(?i)https?://", origin):
        return Source(url=origin)
    if "://" in origin:
        raise UsageError(f"{origin}: --from takes a file, a folder, or an http or https link")
    if not (path := Path(origin).expanduser()).exists():
        raise FileError(path, "no such file or folder")
    if path.resolve().is_relative_to(target.resolve()):
        raise FileError(path, f"lies in the folder that would be replaced, {target}; move it out first")
    return path


@contextmanager
def workshop(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target`, for one run at a time. A failure leaves only the downloads in it."""
    work = target.with_name(f".{target.name}.partial")
    try:
        with filelock.FileLock(work.with_suffix(".lock"), timeout=0):
            for leftover in ("new", "old"):
                shutil.rmtree(work / leftover, ignore_errors=True)
            (work / "new").mkdir(parents=True)
            try:
                yield work
                shutil.rmtree(work)
            finally:
                shutil.rmtree(work / "new", ignore_errors=True)
                if not any(path.stat().st_size for path in work.glob("downloads/*/*")):
                    shutil.rmtree(work, ignore_errors=True)
    except filelock.Timeout as error:
        raise FileError(target, "another burstsr is installing it right now") from error


def own_sources(entry: Entry, work: Path, count: int, have: set[str], reporter: Reporter) -> list[Source]:
    if entry.api:
        return list_panoramas(entry.api, count, have, reporter)
    arrived = sum(path.stat().st_size for path in work.glob("downloads/*/*"))
    check_space(work, 2e6 * (entry.megabytes or 0) - arrived)  # the archives, and what they unpack to
    return [file for source in entry.sources for file in expand(source)]


def build(entry: Entry, sources: Sequence[Source | Path], work: Path, reporter: Reporter) -> None:
    """Fetch what is remote, and make the checked set in `work`/new."""
    links: dict[Path, str] = {}
    files = []
    for source in sources:
        if isinstance(source, Path):
            files.append(source)
        else:
            for link in expand(source):
                files.append(fetch(link, work / "downloads", reporter))
                links[files[-1]] = link.url
    try:
        if not entry.weights:
            unpack(entry, list(dict.fromkeys(files)), work / "new", reporter)
        elif len(files) == 1:
            copy_weights(entry.name, entry.weights, files[0], work / "new")
        else:
            raise UsageError(f"{entry.name} is one file, and {len(files)} were given")
    except ArchiveError as error:
        if (bad := Path(error.path)) not in links:
            raise
        bad.unlink()  # or the next run would take it for a finished download
        raise LinkError(links[bad], error.cause) from error
    except LayoutError:
        for file in links:
            file.unlink()
        raise
