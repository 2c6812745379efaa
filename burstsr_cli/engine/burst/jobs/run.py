"""Telling the kind of input from its layout, and merging all of it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from burstsr_cli.engine.burst.jobs.card import CardJob
from burstsr_cli.engine.burst.jobs.options import InferOptions
from burstsr_cli.engine.burst.jobs.sets import SetJob
from burstsr_cli.engine.burst.sources.pictures import PictureSource
from burstsr_cli.engine.burst.sources.raw import RawSource
from burstsr_cli.engine.burst.sources.source import CHALLENGE, Source
from burstsr_cli.engine.burst.sources.video import VideoSource
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.camera.gathering import gather, having, note_passed_over
from burstsr_cli.engine.formats.camera.grouping import sort_into_bursts
from burstsr_cli.engine.formats.camera.raw import RAW_SUFFIXES
from burstsr_cli.engine.formats.datasets.burst_sets import SPLITS, StoredBurst, find_bursts
from burstsr_cli.engine.formats.datasets.challenge import FRAME_NAME
from burstsr_cli.engine.formats.listing import distinct_names, entries, name_order, walk
from burstsr_cli.engine.formats.pictures.reading import HEIF_SUFFIXES
from burstsr_cli.engine.formats.video import VIDEO_SUFFIXES, read_clip
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.parallel import run_batch
from burstsr_cli.engine.storage.settings import find_dataset

CAMERA_SUFFIXES = RAW_SUFFIXES | HEIF_SUFFIXES | VIDEO_SUFFIXES | {".jpg", ".jpeg"}
NO_DNG = (
    "a DNG cannot be made from developed pictures (JPEG, video or the like), as the sensor's own values are "
    "gone from them; a .tif keeps 16 bits"
)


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


def note_beside_set(
    paths: Sequence[Path], stored: Sequence[StoredBurst], out: Path, reporter: Reporter
) -> None:
    """Name the camera files that lie next to a set's PNG bursts. The set's own folders are not searched."""
    own = {
        out.resolve(),
        *(place for b in stored for place in (b.folder.resolve(), b.folder.resolve().parent)),
    }
    for path in filter(Path.is_dir, paths):
        beside = [
            e for e in entries(path) if e.name.lower() not in ("gt", *SPLITS) and e.resolve() not in own
        ]
        files = [
            file for entry in beside if entry.is_dir() for _, here in walk(entry, {*own}) for file in here
        ]
        shots = having(CAMERA_SUFFIXES, [*beside, *files])
        note_passed_over(shots, f"{path} holds PNG bursts; merge them by themselves", reporter)


def frames_with_truth(path: Path) -> Path | None:
    """The `bursts/` folder, if this is a set as `synth` writes it, whose truth lies on frame 0."""
    root = path.parent if path.name in ("bursts", "gt") else path
    return root / "bursts" if (root / "bursts").is_dir() and (root / "gt").is_dir() else None


def note_short(counts: Sequence[int], wanted: int | None, reporter: Reporter) -> None:
    if short := [count for count in counts if 0 < count < (wanted or 0)]:
        reporter.note(f"{len(short)} of {len(counts)} bursts have fewer than {wanted} frames, and use all")


def camera_sources(
    paths: Sequence[Path], options: InferOptions, reporter: Reporter
) -> tuple[list[Source], list[Path]]:
    """The bursts and clips under `paths`, and all of their files, also those past `--frames`."""
    wants_dng = options.output_format("") == "dng"
    found = gather(
        paths,
        options.out,
        reporter,
        raw_first=wants_dng or options.to_file,
        clips_only=options.at is not None,
    )
    if options.at is not None and not found.clips:
        raise UsageError("--at is for video clips, and none was given")
    if wants_dng and not found.raws:
        raise FileError([*chain(*found.pictures), *found.clips][0], NO_DNG)
    counted = options.reference is not None
    bursts = sort_into_bursts([*found.raws, *found.pictures], paths, options.gap, counted, reporter)
    sources: list[Source] = []
    for burst in bursts:
        start = replace(burst, shots=burst.shots[: options.frames])
        if burst.shots[0].developed:
            sources.append(PictureSource(start, start.frames[options.reference :][:1] if counted else []))
        else:
            sources.append(RawSource(start, options.frames))
    note_short([source.shape[0] for source in sources], options.frames, reporter)
    clips = dict(run_batch(None, read_clip, found.clips, reporter))
    taken = {burst.name.casefold() for burst in bursts}
    for name, clip in zip(distinct_names(list(clips)), clips.values()):
        sources.append(
            VideoSource(name + "_clip" * (name.casefold() in taken), clip, options.at, options.frames)
        )
    return sources, [*clips, *(path for burst in bursts for path in burst.frames)]


def infer(inputs: Sequence[Path | str], options: InferOptions, reporter: Reporter) -> int:
    """Merge every burst under `inputs` (paths or configured names). Returns how many were written."""
    paths = [find_dataset(name) for name in inputs]
    destination = options.destination
    if options.at is not None:
        if options.reference is not None:
            raise UsageError("--at and --reference both choose the base frame; give one of them")
        options = replace(options, reference=0)  # a clip's source puts that moment's frame first
    elif stored := stored_bursts(paths):
        destination.expect(len(stored), "bursts")
        note_beside_set(paths, stored, options.out, reporter)
        note_short([len(burst.frames) for burst in stored], options.frames, reporter)
        files = [*paths, *(path for burst in stored for path in burst.files())]
        stored = [replace(burst, frames=burst.frames[: options.frames]) for burst in stored]
        return SetJob(stored, files, options, reporter).run()
    if all(map(frames_with_truth, paths)):
        paths = [frames_with_truth(path) or path for path in paths]
        default = None if options.to_file else CHALLENGE
        options = replace(options, format=options.format or default, reference=options.reference or 0)
    sources, files = camera_sources(paths, options, reporter)
    if len(sources) > 1:
        for source in sources:
            reporter.note(source.describe())
    destination.expect(len(sources), "bursts", ", or a longer --gap if they belong together")
    return CardJob(sources, [*paths, *files], options, reporter).run()
