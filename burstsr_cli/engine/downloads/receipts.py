"""What an installed set remembers: where it came from, and which of the files in its folder are its own."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

from burstsr_cli.engine.downloads.catalogue import Entry, Source
from burstsr_cli.engine.downloads.unpacking import files_of
from burstsr_cli.engine.runtime.parallel import thread_map
from burstsr_cli.engine.storage.atomic import write_atomic
from burstsr_cli.engine.storage.fingerprints import digest, fingerprint, full_path, stamp
from burstsr_cli.engine.storage.ledger import Ledger

RECEIPT = ".burstsr-download.json"  # marks a folder as ours to install in
VERSION = 2
UNFINISHED = "unfinished"  # in place of the origin, while files are being exchanged

Contents = dict[str, str]  # the fingerprint of each file, by its path within the set


@dataclass(frozen=True)
class Receipt:
    origin: str  # a digest of what --from held
    places: str  # and of where that was
    files: Contents | None  # version 1 did not list them

    def write(self, folder: Path) -> None:
        write_atomic(folder / RECEIPT, json.dumps({"version": VERSION, **asdict(self)}).encode())


def read_receipt(folder: Path) -> Receipt | None:
    if not (folder / RECEIPT).exists():
        return None
    try:
        fields = json.loads((folder / RECEIPT).read_bytes())
        if fields["version"] == 1:
            return Receipt(fields["from"], "", None)
        return Receipt(fields["origin"], fields["places"], dict(fields["files"]))
    except (ValueError, KeyError, TypeError):
        return Receipt(UNFINISHED, "", {})


def origin_of(given: Sequence[Source | Path]) -> str:
    ledger = Ledger()

    def content(source: Path) -> list[tuple[tuple[str, ...], str]]:
        files = files_of(source)
        prints = thread_map(lambda pair: fingerprint(pair[0], ledger), files)
        return [(name.parts[1:], found) for (_, name), found in zip(files, prints)]

    return digest([content(source) if isinstance(source, Path) else source.url for source in given])


def places_of(given: Sequence[Source | Path]) -> str:
    return digest([full_path(source) if isinstance(source, Path) else source.url for source in given])


def names_in(folder: Path) -> list[str]:
    """Of every file at any depth, hidden or not. A link counts as a file, and is not followed."""
    paths = []
    for parent, folders, files in os.walk(folder):
        paths += [Path(parent, name) for name in files]
        paths += filter(Path.is_symlink, (Path(parent, name) for name in folders))
    return [path.relative_to(folder).as_posix() for path in paths if path != folder / RECEIPT]


def contents_of(folder: Path) -> Contents:
    def content(name: str) -> str:
        return "link" if (folder / name).is_symlink() else fingerprint(folder / name)

    names = names_in(folder)
    return dict(zip(names, thread_map(content, names)))


def installed_files(entry: Entry, folder: Path, receipt: Receipt, present: Contents) -> Contents:
    """The set's files as they were installed.

    Where the receipt has no list, they are those that fit the layout and have lain there since before it.
    """
    if receipt.files is not None:
        return receipt.files
    written = (folder / RECEIPT).stat().st_mtime_ns

    def is_installed(name: str) -> bool:
        found = stamp(folder / name)
        fits = entry.weights or entry.rule_for(PurePosixPath(name))[1]
        return bool(fits and found and max(found.modified, found.changed) <= written)

    return {name: content for name, content in present.items() if is_installed(name)}
