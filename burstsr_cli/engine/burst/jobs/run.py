"""Telling the kind of input from its layout, and merging all of it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from burstsr_cli.engine.burst.jobs.card import CardJob
from burstsr_cli.engine.burst.jobs.options import InferOptions
from burstsr_cli.engine.burst.jobs.sets import SetJob
from burstsr_cli.engine.burst.sources.raw import RawSource
from burstsr_cli.engine.burst.sources.source import CHALLENGE
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.camera.grouping import find_raw_bursts
from burstsr_cli.engine.formats.datasets.burst_sets import StoredBurst, find_bursts
from burstsr_cli.engine.formats.datasets.challenge import FRAME_NAME
from burstsr_cli.engine.formats.listing import distinct_names, name_order
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.settings import find_dataset


def stored_bursts(paths: Sequence[Path]) -> list[StoredBurst]:
    """The PNG bursts that all of `paths` hold, or none."""
    if all(FRAME_NAME.fullmatch(path.name) for path in paths):
        folders = dict.fromkeys(path.absolute().parent for path in paths)
        frames = sorted({path.absolute() for path in paths}, key=name_order)
        found = [
            [StoredBurst(f.name, f, tuple(path for path in frames if path.parent == f)) for f in folders]
        ]
    else:
        found = [find_bursts(path) for path in paths]
    if any(found) and not all(found):
        raise UsageError(
            f"{paths[found.index([])]} holds no PNG bursts, as other inputs do; merge it by itself"
        )
    bursts = list({burst.folder.resolve(): burst for some in found for burst in some}.values())
    if len({burst.track for burst in bursts if burst.frames}) > 1:
        raise UsageError("the inputs mix the challenge and the real track; merge each by itself")
    if len({burst.name.casefold() for burst in bursts}) < len(bursts):
        names = distinct_names([burst.folder for burst in bursts])
        return [replace(burst, name=name) for burst, name in zip(bursts, names)]
    return bursts


def frames_with_truth(path: Path) -> Path | None:
    """The `bursts/` folder, if this is a set as `synth` writes it, whose truth lies on frame 0."""
    root = path.parent if path.name in ("bursts", "gt") else path
    return root / "bursts" if (root / "bursts").is_dir() and (root / "gt").is_dir() else None


def note_short(counts: Sequence[int], wanted: int | None, reporter: Reporter) -> None:
    if short := [count for count in counts if 0 < count < (wanted or 0)]:
        reporter.note(f"{len(short)} of {len(counts)} bursts have fewer than {wanted} frames, and use all")


def infer(inputs: Sequence[Path | str], options: InferOptions, reporter: Reporter) -> int:
    """Merge every burst under `inputs` (paths or configured names). Returns how many were written."""
    paths = [find_dataset(name) for name in inputs]
    destination = options.destination
    stored = stored_bursts(paths)
    if not stored and all(map(frames_with_truth, paths)):
        paths = [frames_with_truth(path) or path for path in paths]
        default = None if options.to_file else CHALLENGE
        options = replace(options, format=options.format or default, reference=options.reference or 0)
    raw = [] if stored else find_raw_bursts(paths, options.gap, options.reference is not None, reporter)
    if len(raw) > 1:
        for burst in raw:
            reporter.note(burst.describe())
    joining = ", or a longer --gap if they belong together" if raw else ""
    destination.expect(len(stored or raw), "bursts", joining)
    note_short([len(burst.frames) for burst in stored or raw], options.frames, reporter)
    if stored:
        files = [*paths, *(path for burst in stored for path in burst.files())]
        stored = [replace(burst, frames=burst.frames[: options.frames]) for burst in stored]
        return SetJob(stored, files, options, reporter).run()
    files = [*paths, *(path for burst in raw for path in burst.frames)]
    raw = [replace(burst, shots=burst.shots[: options.frames]) for burst in raw]
    return CardJob([RawSource(burst) for burst in raw], files, options, reporter).run()
