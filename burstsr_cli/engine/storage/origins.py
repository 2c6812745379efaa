"""Where an output came from: the command, its settings, and the files that it read."""

import dataclasses
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from burstsr_cli.engine.storage.fingerprints import digest, fingerprint, full_path, stamp
from burstsr_cli.engine.storage.ledger import Ledger

LONGEST_SETTING = 80  # characters; of a longer one, only a digest is kept
HIDDEN = "#"


class Source(NamedTuple):
    path: str
    relative: str  # to the output's folder, which stays the same when both are moved together
    content: str


@dataclass(frozen=True)
class Origin:
    kind: str  # the command
    settings: dict[str, str]
    tools: str  # a digest of burstsr's version, the models and their code
    sources: list[Source]
    taken: str = ""  # when the first source was shot, if it is a photo that says so

    @property
    def job(self) -> str:
        """Equal where the results would be, wherever the files lie."""
        contents = [(Path(source.path).name, source.content) for source in self.sources]
        return digest(self.kind, sorted(self.settings.items()), self.tools, contents)

    def encode(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def decode(cls, text: str) -> "Origin":
        fields = json.loads(text)
        return cls(**fields | {"sources": [Source(*source) for source in fields["sources"]]})

    def other_settings(self, asked: "Origin") -> str | None:
        """In words, how the command that made this output differs from the one now `asked`."""
        if self.kind != asked.kind:
            return f"was made by {self.kind or 'another command'}"
        changes = []
        for name in self.settings | asked.settings:
            before, now = self.settings.get(name, "unset"), asked.settings.get(name, "unset")
            if before != now:
                hidden = HIDDEN in (before[0], now[0])
                changes.append(f"{name} changed" if hidden else f"{name} was {before}, now {now}")
        return f"was made with other settings ({'; '.join(changes)})" if changes else None

    def other_sources(self, asked: "Origin") -> str | None:
        """In words, unless the two share a source: one with the same content, or in the same place.

        Cameras use their names again, so in the same place it must also be a shot of the same moment.
        """

        def share(field: str) -> bool:
            before, now = ({getattr(source, field) for source in o.sources} for o in (self, asked))
            return not before.isdisjoint(now)

        if not self.sources or share("content"):
            return None
        if not (share("path") or share("relative")):
            return f"was made from other files ({self.sources[0].path})"
        if self.taken and asked.taken and self.taken != asked.taken:
            return f"was made from another photo of that name, taken {self.taken}"
        return None


def relative_to(path: Path, folder: Path) -> str:
    with suppress(ValueError):  # on another drive of Windows
        return os.path.relpath(path, folder)
    return full_path(path)


def describe_settings(settings: Any, folder: Path) -> dict[str, str]:
    """Each setting as text: of a mapping, a pydantic model, or the fields in a dataclass's `repr`."""

    def portable(value: object) -> object:
        if isinstance(value, Path):
            return relative_to(value, folder)
        return [portable(item) for item in value] if isinstance(value, list | tuple) else value

    def text(value: object) -> str:
        shown = ascii(portable(value))
        return shown if len(shown) <= LONGEST_SETTING else HIDDEN + digest(shown)

    if dataclasses.is_dataclass(settings):
        settings = {f.name: getattr(settings, f.name) for f in dataclasses.fields(settings) if f.repr}
    elif hasattr(settings, "model_dump"):
        settings = settings.model_dump()
    elif not isinstance(settings, Mapping):
        settings = {"the command": settings}
    return {str(name): text(value) for name, value in settings.items() if value is not None}


def result_key(path: Path) -> str:
    """An output is known by its name and its content, so its folder may move."""
    return digest(path.name.casefold())


def record_result(ledger: Ledger, target: Path, size: int, content: str, origin: Origin) -> None:
    record_origin(ledger, origin)
    ledger.run("REPLACE INTO results VALUES (?, ?, ?, ?)", result_key(target), size, content, origin.job)


def record_origin(ledger: Ledger, origin: Origin) -> None:
    ledger.run(
        "INSERT INTO jobs (job, origin) VALUES (?, ?) "
        "ON CONFLICT (job) DO UPDATE SET origin = excluded.origin WHERE origin != excluded.origin",
        origin.job,
        origin.encode(),
    )


def origins_of(ledger: Ledger, path: Path) -> list[Origin]:
    """The jobs that made a file of just this name and content, the latest first. None if it is not ours."""
    if not (found := stamp(path)):
        return []
    candidates = ledger.run(
        "SELECT 1 FROM results WHERE name = ? AND size = ? LIMIT 1", result_key(path), found.size
    )
    if not candidates:  # so the user's own files are not read
        return []
    rows = ledger.run(
        "SELECT origin FROM results JOIN jobs USING (job) WHERE name = ? AND size = ? AND content = ? "
        "ORDER BY results.rowid DESC",
        result_key(path),
        found.size,
        fingerprint(path, ledger),
    )
    return [Origin.decode(text) for (text,) in rows]
