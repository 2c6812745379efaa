"""The one way that results get written: whole or not at all, never stale, and never over the user's files."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from burstsr_cli import __version__
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.atomic import atomic
from burstsr_cli.engine.storage.fingerprints import (
    UNREADABLE,
    Identity,
    Stamp,
    digest,
    fingerprint,
    full_path,
    identities_under,
    identity,
    stamp,
)
from burstsr_cli.engine.storage.ledger import Ledger
from burstsr_cli.engine.storage.locks import Claims
from burstsr_cli.engine.storage.origins import (
    Origin,
    Source,
    describe_settings,
    origins_of,
    record_origin,
    record_result,
    relative_to,
)

Item = TypeVar("Item")
Tool = Path | str  # a model's file or code, or a digest of such
WAY_OUT = "pass --overwrite to replace it, or choose another name"


class OtherSettings(FileError):
    """An output of ours is in the way, which other settings made."""


@dataclass
class Plan:
    """How one item's files are made. Its sources are hashed only once that is needed."""

    command: Origin  # without the sources
    sources: dict[Path, Stamp | None]  # as they were before the work began
    folder: Path
    ledger: Ledger
    taken: Callable[[Path], str]

    @cached_property
    def origin(self) -> Origin:
        sources = []
        for path, before in self.sources.items():
            content = fingerprint(path, self.ledger)
            if stamp(path) != before:  # we cannot tell which content was read
                content = digest("changed meanwhile", before)
            sources.append(Source(full_path(path), relative_to(path, self.folder), content))
        taken = self.taken(next(iter(self.sources))) if sources and sources[0].content != UNREADABLE else ""
        return replace(self.command, sources=sources, taken=taken)

    def remember(self, finding: object) -> None:
        """Keep, as JSON, what the work found out about these sources, for a run that would skip it."""
        self.ledger.run("REPLACE INTO findings VALUES (?, ?)", self.origin.job, json.dumps(finding))

    def recall(self) -> Any:
        rows = self.ledger.run("SELECT finding FROM findings WHERE job = ?", self.origin.job)
        return json.loads(rows[0][0]) if rows else None


@dataclass
class Inputs:
    """The identities of what a run reads. They are looked up only once a file is in the way."""

    paths: list[Path]

    @cached_property
    def files(self) -> set[Identity]:
        return set(map(identity, self.paths))

    @cached_property
    def parents(self) -> set[Identity]:
        return set(map(identity, {path.parent for path in self.paths if not path.is_dir()}))

    @cached_property
    def in_folders(self) -> set[Identity]:
        return identities_under(filter(Path.is_dir, self.paths))


class Outputs:
    """The files of one run of the command `kind`, at or under `root` (its `--out`).

    Claim each item's files with `wanted`, then `write` or `open` them. A file that exists already:

    - Ours and untouched, from the same `settings`, tools and sources: the item is skipped.
    - The same, but a source or a tool has changed: the item is made again.
    - Any other needs `overwrite`.
    - Even then the `inputs` stay, and so does all that `kind` did not write in the folders among them.
      `signed` may know a result of ours by its content, where the ledger does not.

    `taken` tells when a source was shot, so that a new photo under an old name is not taken for a change.
    Give `settings` as a mapping or a dataclass, so that a refusal can name the one that changed.
    """

    def __init__(
        self,
        root: Path,
        inputs: Iterable[Path],
        settings: object,
        overwrite: bool = False,
        *,
        kind: str = "",
        signed: Callable[[Path], bool] = lambda _: False,
        taken: Callable[[Path], str] = lambda _: "",
    ):
        self.root, self.settings, self.overwrite = root, settings, overwrite
        self.kind, self.signed, self.taken = kind, signed, taken
        self.inputs = Inputs(list(inputs))
        self.ledger = Ledger()
        self.claims = Claims(self.ledger)
        self.tools: dict[tuple[Tool, ...], str] = {}
        self.plans: dict[Path, Plan] = {}
        self.expected: dict[Path, Stamp | None] = {}  # what may lie there at the moment of the rename
        self.names: set[str] = set()
        self.written: list[Path] = []
        self.skipped = 0

    def plan(self, folder: Path, sources: Iterable[Path], tools: Iterable[Tool]) -> Plan:
        if (tools := tuple(tools)) not in self.tools:
            contents = [fingerprint(tool, self.ledger) if isinstance(tool, Path) else tool for tool in tools]
            self.tools[tools] = digest(__version__, sorted(contents))
        command = Origin(self.kind, describe_settings(self.settings, folder), self.tools[tools], [])
        return Plan(command, {path: stamp(path) for path in sources}, folder, self.ledger, self.taken)

    def wanted(
        self,
        targets: Sequence[Path],
        sources: Iterable[Path] = (),
        tools: Iterable[Tool] = (),
        again: bool = False,
    ) -> bool:
        """Claim the files that `tools` make from one item's `sources`.

        False if an earlier run has made them all, unless they are to be made `again` anyway.
        """
        plan = self.plan(targets[0].parent, sources, tools)
        self.claims.take(targets[0])
        for target in targets:
            if (name := full_path(target).casefold()) in self.names:
                raise FileError(target, "two outputs would get this name; rename an input or an output")
            self.names.add(name)
        found = {target: stamp(target) for target in targets}
        current = [self.is_current(target, plan) for target in targets]
        self.expected |= found
        self.plans |= dict.fromkeys(targets, plan)
        if again or not all(current):
            return True
        record_origin(self.ledger, plan.origin)  # the files may have moved
        self.skipped += 1
        return False

    def release(self, targets: Iterable[Path]) -> None:
        """These files will not be written as they were claimed, so another item may have their names."""
        self.names -= {full_path(target).casefold() for target in targets}

    def protect(self, inputs: Iterable[Path]) -> None:
        """Add `inputs` that came to light during the work. Raises if a claimed file is among them."""
        self.inputs = Inputs([*self.inputs.paths, *inputs])
        for target in filter(Path.exists, self.plans):
            self.check_not_input(target)

    def is_current(self, target: Path, plan: Plan) -> bool:
        """Whether `target` is there as `plan` would make it. Raises if it is not ours to write."""
        if not os.path.lexists(target):
            folder = next(parent for parent in target.absolute().parents if parent.exists())
            if not (folder.is_dir() and os.access(folder, os.W_OK)):  # said now, not after the work
                raise FileError(target, f"cannot be written ({folder} is not a writable folder)")
            return False
        if not target.is_file():
            raise FileError(target, "exists and is not a file")
        if self.overwrite:
            self.check_replaceable(target)
            return False
        origins = origins_of(self.ledger, target)
        if any(origin.job == plan.origin.job for origin in origins):
            return True
        self.check_not_input(target)
        if not origins:
            self.check_replaceable(target)
            raise FileError(target, f"exists, and was edited or is not burstsr's; {WAY_OUT}")
        if not (alike := [origin for origin in origins if not origin.other_settings(plan.command)]):
            raise OtherSettings(target, f"exists, and {origins[0].other_settings(plan.command)}; {WAY_OUT}")
        if all(origin.other_sources(plan.origin) for origin in alike):
            raise FileError(target, f"exists, and {alike[0].other_sources(plan.origin)}; {WAY_OUT}")
        return False

    def check_not_input(self, target: Path) -> None:
        if identity(target) in self.inputs.files:
            raise FileError(target, "is an input, and inputs are never overwritten; choose another name")

    def check_replaceable(self, target: Path) -> None:
        """Raise unless `overwrite` may replace or remove this file."""
        self.check_not_input(target)
        # Files picked by a wildcard make their folder an input too, unless --out names this very file.
        beside = target != self.root and self.root.is_dir() and identity(target.parent) in self.inputs.parents
        if (beside or identity(target) in self.inputs.in_folders) and not self.is_ours(target):
            cause = "exists, and is an input folder's file that was edited or is not this command's"
            raise FileError(target, f"{cause}, so it is never overwritten; move it, or choose another name")

    def is_ours(self, path: Path) -> bool:
        return any(origin.kind == self.kind for origin in origins_of(self.ledger, path)) or self.signed(path)

    @contextmanager
    def open(self, target: Path) -> Iterator[BinaryIO]:
        plan = self.plans[target]
        with atomic(target) as file:
            yield file
            file.close()
            # The ledger comes before the rename, so that a kill cannot leave a file that it does not know.
            written = Path(file.name)
            record_result(self.ledger, target, written.stat().st_size, fingerprint(written), plan.origin)
            if stamp(target) not in (None, self.expected[target]):
                raise FileError(target, "was saved by something else during this run, and is kept")
        self.expected[target] = stamp(target)
        self.written.append(target)

    def write(self, target: Path, content: bytes) -> None:
        with self.open(target) as file:
            file.write(content)

    def note_superseded(self, reporter: Reporter) -> None:
        """Name earlier results whose sources this run has put under another name. They are not removed."""
        written = {
            path: target
            for target in reversed(self.written)
            for path in map(full_path, self.plans[target].sources)
        }
        suffixes = {target.suffix for target in self.written}
        for path in sorted(self.root.iterdir()) if written and self.root.is_dir() else []:
            if path.suffix not in suffixes or full_path(path).casefold() in self.names or not path.is_file():
                continue
            origins = [origin for origin in origins_of(self.ledger, path) if origin.kind == self.kind]
            heirs = [written[s.path] for origin in origins[:1] for s in origin.sources if s.path in written]
            if heirs and heirs[0].suffix == path.suffix:
                reporter.note(f"{path} is left from an earlier run; its frames are now in {heirs[0].name}")

    def note_skipped(self, reporter: Reporter) -> None:
        if self.skipped:
            reporter.note(f"{self.skipped} already done and skipped; --overwrite makes them again")


def pending(
    items: Iterable[Item], claim: Callable[[Item], bool], reporter: Reporter, as_one_set: bool = False
) -> list[Item]:
    """The items whose `claim` is wanted. One that is refused goes to `reporter.fail`, and the others go on.

    Results that are used `as_one_set` must not mix settings, so that refusal stops them all.
    """
    waiting = []
    for item in items:
        try:
            if claim(item):
                waiting.append(item)
        except FileError as error:
            if as_one_set and isinstance(error, OtherSettings):
                raise
            reporter.fail(error)
    return waiting
