"""Putting a new copy of a set in the place of the old one, around the files that the user keeps there."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from burstsr_cli.engine.downloads.catalogue import Entry
from burstsr_cli.engine.downloads.receipts import (
    UNFINISHED,
    Contents,
    Receipt,
    contents_of,
    installed_files,
    names_in,
    read_receipt,
)
from burstsr_cli.engine.errors import FileError, some_of
from burstsr_cli.engine.reporting import Reporter


@dataclass(frozen=True)
class Exchange:
    target: Path
    present: Contents  # what the folder holds now
    installed: Contents  # what we put there
    new: Contents
    adding: bool  # the new files join the old ones, as more panoramas do

    @property
    def users_own(self) -> list[str]:
        """Files that the user added or edited, and that the new copy does not bring."""
        changed = (name for name, content in self.present.items() if self.installed.get(name) != content)
        return [name for name in changed if name not in self.new]

    @property
    def outdated(self) -> list[str]:
        """Our own untouched files that the new copy does not have."""
        untouched = (name for name, content in self.present.items() if self.installed.get(name) == content)
        return [] if self.adding else [name for name in untouched if name not in self.new]

    @property
    def differing(self) -> list[str]:
        return [name for name, content in self.present.items() if self.new.get(name, content) != content]

    def loss(self, same_place: bool) -> str | None:
        """What would be gone afterwards, beyond the old state of files that came from the `same_place`."""
        if self.outdated:
            return f"--from lacks {some_of(self.outdated, shown=1)}"
        if edited := [name for name in self.differing if self.installed.get(name) != self.present[name]]:
            return f"{some_of(edited, shown=1)} changed since"
        return (
            f"--from has another {some_of(self.differing, shown=1)}"
            if self.differing and not same_place
            else None
        )

    def check_room(self) -> None:
        """A file that the user added is never replaced, nor is anything written through their links."""
        added = [name for name in self.differing if name not in self.installed]
        folders = {parent.as_posix() for name in self.new for parent in Path(name).parents}
        if clashes := added + [name for name in self.users_own if name in folders]:
            raise FileError(self.target / clashes[0], "is not ours, and the set needs its name; move it")

    def carry_out(self, work: Path, receipt: Receipt, reporter: Reporter) -> None:
        """From `work`/new. The user's files never move, so that a kill cannot strand them."""
        added_meanwhile = [name for name in names_in(self.target) if name not in self.present]
        receipt = replace(receipt, files=self.installed | self.new if self.adding else self.new)
        if not (kept := self.users_own + added_meanwhile) and not self.adding:
            receipt.write(work / "new")
            if self.target.exists():
                self.target.rename(work / "old")
            (work / "new").rename(self.target)
            return
        replace(receipt, origin=UNFINISHED, files=self.new | self.installed).write(self.target)
        for name in self.outdated:
            (self.target / name).unlink()
            with suppress(OSError):  # up to the first folder that holds more
                for folder in Path(name).parents[:-1]:
                    (self.target / folder).rmdir()
        for name in self.new:
            (self.target / name).parent.mkdir(parents=True, exist_ok=True)
            (work / "new" / name).replace(self.target / name)
        receipt.write(self.target)
        if kept:
            reporter.note(f"kept in {self.target}, as burstsr did not put it there: {some_of(kept, shown=1)}")


def plan_exchange(entry: Entry, target: Path, new: Path, adding: bool) -> Exchange:
    present, receipt = contents_of(target), read_receipt(target)
    installed = installed_files(entry, target, receipt, present) if receipt else {}
    return Exchange(target, present, installed, contents_of(new), adding)
