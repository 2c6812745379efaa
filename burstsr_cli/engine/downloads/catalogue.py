"""The list of what can be downloaded, read from catalogue.yaml."""

import difflib
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Literal

import yaml
from pydantic import ConfigDict

from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.storage.documents import Strict


class Frozen(Strict):
    model_config = ConfigDict(frozen=True)


class Source(Frozen):
    url: str
    checksum: str | None = None  # as algorithm:hex
    files: str | None = None  # the URL is a Google Drive folder, and this pattern picks from it
    name: str | None = None  # the file's name, where it matters


class Rule(Frozen):
    """Files whose path ends like one of `keep` go under `into`, with just that end of their path."""

    keep: tuple[str, ...]
    into: str = ""
    optional: bool = False
    published: int | None = None  # how many such files the published set has


class Weights(Frozen):
    """How to know the right weight file: at least this many tensors, and one's name and shape."""

    tensors: int
    first: str
    shape: tuple[int, ...]


class Entry(Frozen):
    name: str
    about: str
    licence: str
    megabytes: int | None = None
    estimated: bool = False  # the size is worked out from the count of files
    section: Literal["datasets", "checkpoints"] = "datasets"
    sources: tuple[Source, ...] = ()
    needs: tuple[str, ...] = ()  # entries that are downloaded with it
    api: str | None = None  # Poly Haven's, which lists the sources
    hint: str = ""  # for those who must find the files themselves
    layout: tuple[Rule, ...] = ()
    not_under: tuple[str, ...] = ()  # folders that belong to another set
    whole: bool = False  # keep every file, at its own path: the layout only checks
    weights: Weights | None = None  # one weight file, in place of a layout

    @property
    def key(self) -> str:
        return f"{self.section}.{self.name}"

    @property
    def has_source(self) -> bool:
        return bool(self.sources or self.api)

    def rule_for(self, path: PurePosixPath) -> tuple[Rule | None, PurePosixPath | None]:
        """The rule that an archive's file falls under, and its place in the installed set, if it has one."""
        parts = [part.lower() for part in path.parts]
        if any(fnmatchcase(folder, other) for folder in parts[:-1] for other in self.not_under):
            return None, None
        for rule in self.layout:
            for pattern in rule.keep:
                ends = pattern.lower().split("/")
                if len(parts) >= len(ends) and all(map(fnmatchcase, parts[-len(ends) :], ends)):
                    return rule, path if self.whole else PurePosixPath(rule.into, *path.parts[-len(ends) :])
        return None, path if self.whole else None


@cache
def catalogue() -> dict[str, Entry]:
    entries = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return {name: Entry(name=name, **fields) for name, fields in entries.items()}


def find_entry(name: str) -> Entry:
    if name.lower() not in catalogue():
        close = difflib.get_close_matches(name.lower(), catalogue(), n=2)
        advice = f"did you mean {' or '.join(close)}?" if close else "`burstsr download` lists them"
        raise UsageError(f"there is no download named '{name}'; {advice}")
    return catalogue()[name.lower()]
