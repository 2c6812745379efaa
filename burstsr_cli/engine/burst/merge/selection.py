"""From a real camera's frames to an aligned burst: which is the reference, which are left out, and motion."""

from collections.abc import Callable, Sequence

import torch

from burstsr_cli.engine.burst.merge.exposure import network_exposure
from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.burst.merge.reference import appraise, best_reference, check_reference
from burstsr_cli.engine.burst.merge.windows import AlignedBurst
from burstsr_cli.engine.burst.motion.tracking import Track, Tracker
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.devices import compute_map, working_memory

MIN_MATCH = 0.35  # other scenes score under 0.2, and very noisy or blurred frames of this one over 0.5
MAX_DIMMING = 4.0  # against what the tags suggest; a darker frame would add only noise
BYTES_A_PIXEL = {"cpu": 300, "cuda": 50, "mps": 50}  # a CPU is faster with less at once


def duplicates_in(frames: Sequence[Frame]) -> dict[Frame, Frame]:
    """Each frame that is a copy of an earlier one, with that one. They would turn noise into detail."""
    first: dict[int, Frame] = {}
    pairs = [(frame, first.setdefault(frame.checksum, frame)) for frame in frames]
    return {a: b for a, b in pairs if a is not b and torch.equal(a.mosaic, b.mosaic)}


def follow(
    reference: Frame, frames: Sequence[Frame], device: torch.device, reporter: Reporter
) -> dict[Frame, Track]:
    """The other frames that show the reference's scene, with their motion."""
    others = [frame for frame in frames if frame is not reference]
    if not others:
        return {}
    tracker = Tracker(reference.as_bayer().to(device))
    count = max(1, working_memory(device) // BYTES_A_PIXEL[device.type] // reference.mosaic.numel())

    def track(group: Sequence[Frame]) -> list[tuple[Frame, Track]]:
        gains = [reference.light / frame.light if reference.light and frame.light else 1 for frame in group]
        tracks = tracker.track(torch.stack([frame.as_bayer().to(device) for frame in group]), gains)
        reporter.advance(len(group))
        return [
            (frame, track)
            for frame, track, gain in zip(group, tracks, gains)
            if track.match >= MIN_MATCH and track.gain < MAX_DIMMING * max(gain, 1)
        ]

    reporter.start("aligning", len(others))
    groups = [others[start : start + count] for start in range(0, len(others), count)]
    return dict(pair for found in compute_map(track, groups, device) for pair in found)


def follow_best(
    frames: Sequence[Frame], device: torch.device, reporter: Reporter
) -> tuple[Frame, dict[Frame, Track]]:
    """The best reference, and the frames that `follow` it. The sharpest frame may be a stray one."""
    appraisals = dict(zip(frames, compute_map(appraise, frames, torch.device("cpu"))))
    chosen = best_reference(frames, appraisals)
    tracks = follow(chosen, frames, device, reporter)
    rest = [frame for frame in frames if frame is not chosen and frame not in tracks]
    if len(rest) > 1 + len(tracks):
        other = best_reference(rest, appraisals)
        if len(again := follow(other, rest, device, reporter)) > len(tracks):
            return other, again
    return chosen, tracks


def align_frames(
    frames: Sequence[Frame],
    reference: int | None,
    device: torch.device,
    reporter: Reporter,
    set_aside: Callable[[Frame], None] | None = None,
) -> tuple[AlignedBurst, list[Frame]]:
    """The burst, and the frames that it holds, reference first. What is left out is named in a note.

    A frame that may show another scene goes to `set_aside` instead, for a caller that merges those too.
    """
    check_reference(reference, len(frames))
    duplicates = duplicates_in(frames)
    for copy, original in duplicates.items():
        reporter.note(f"{copy.name}: dropped, as a duplicate of {original.name}")
    distinct = [frame for frame in frames if frame not in duplicates]

    if reference is None:
        chosen, tracks = follow_best(distinct, device, reporter)
    else:
        chosen = duplicates.get(frames[reference], frames[reference])
        tracks = follow(chosen, distinct, device, reporter)

    used = [chosen, *tracks]
    for frame in distinct:
        if frame not in used and set_aside:
            set_aside(frame)
        elif frame not in used:
            reporter.note(f"{frame.name}: dropped, as it cannot be aligned with {chosen.name}")
    flows = [track.flow for track in tracks.values()]
    burst = AlignedBurst(
        frames=used,
        gains=[1.0, *(track.gain for track in tracks.values())],
        flow=torch.stack([0 * flows[0] if flows else torch.zeros(2, 1, 1), *flows]),
        exposure=network_exposure(chosen),
    )
    return burst, used
