"""Shots close in time may show several scenes. Each is a burst of its own, with a name that stays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from burstsr_cli.engine.burst.sources.source import Source
from burstsr_cli.engine.formats.listing import distinct_names

# Finding a scene aligns all frames that are left. Past this many, a lone shot is taken to lie between two
# scenes, or a folder of unrelated pictures would take a time that grows with the square of their number.
MOST_SEARCHED_AGAIN = 16

Parts = list[list[int]]  # positions among a burst's files; the scene that was found comes first


@dataclass(frozen=True)
class Scene:
    """Frames that are taken to show one scene, until aligning them tells otherwise."""

    source: Source
    reference: int | None


def part_frames(found: list[int], strays: list[int]) -> Parts:
    """The frames of the scene that was `found`, then the `strays`, which may well hold several more."""
    if len(found) > 1 or len(strays) <= MOST_SEARCHED_AGAIN:
        return [found, strays]
    before, after = [k for k in strays if k < found[0]], [k for k in strays if k > found[0]]
    return [part for part in (found, before, after) if part]


def are_a_burst(strays: Collection[object], used: Collection[object]) -> bool:
    """Too many to be the odd frame that a bump or a passer-by has spoilt."""
    return len(strays) > 1 and 2 * len(strays) >= len(used)


class SceneSplitter:
    """Names each part after its first frame. No name depends on the order of the work, or on the process."""

    def __init__(self, sources: Sequence[Source]):
        self.sources = sources

    @cached_property
    def frame_names(self) -> dict[Path, str]:
        files = list(dict.fromkeys(file for source in self.sources for file in source.files))
        taken = {source.name.casefold() for source in self.sources}
        names = {
            file: name + "_" * (name.casefold() in taken) for file, name in zip(files, distinct_names(files))
        }
        return names | {source.files[0]: source.name for source in self.sources if has_frame_name(source)}

    def split(self, whole: Scene, parts: Parts) -> list[Scene]:
        source, scenes = whole.source, []
        for part in parts:
            files = [source.files[k] for k in part]
            keeps_folder_name = not has_frame_name(source) and 2 * len(part) > len(source.files)
            name = source.name if keeps_folder_name and part is parts[0] else self.frame_names[files[0]]
            scenes.append(Scene(source.only(files, name), reference_in(part, whole.reference)))
        return scenes


def has_frame_name(source: Source) -> bool:
    return source.files[0].stem in source.name


def reference_in(part: list[int], reference: int | None) -> int | None:
    """The user's own frame if the part has it, or else the one of that number, as in any other burst."""
    if reference in part:
        return part.index(reference)
    return reference if reference is not None and reference < len(part) else None
