"""From a real camera's frames to an aligned burst: which is the reference, which are left out, and motion."""

import statistics
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from burstsr_cli.engine.burst.merge.frames import Frame, Survey, remove_hot_pixels, repeats_of, survey
from burstsr_cli.engine.burst.merge.tiles import AlignedBurst
from burstsr_cli.engine.burst.motion.tracking import MAX_GAIN, Track, Tracker
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.devices import compute_map, working_memory

BRACKET = 1.2  # a frame with this much more light than the shortest is a longer exposure
MIN_MATCH = 0.35
MAX_DIMMING = 4.0  # against what the tags suggest; a darker frame would add only noise
BYTES_A_PIXEL = {"cpu": 300, "cuda": 50, "mps": 50}  # a CPU is faster with less at once


def check_reference(reference: int | None, count: int) -> None:
    if reference is not None and not 0 <= reference < count:
        raise UsageError(f"there is no reference frame {reference}: the burst has frames 0 to {count - 1}")


def best_reference(frames: Sequence[Frame], surveys: dict[str, Survey]) -> Frame:
    """The sharpest of the shortest exposures: the merge starts from it, so it must clip the least.

    Without exposure tags, clipping itself tells. A frame far darker than its like is a misfire.
    """

    def lit(frames: Sequence[Frame], share: float) -> list[Frame]:
        typical = statistics.median_high(surveys[frame.name].brightness for frame in frames)
        return [frame for frame in frames if surveys[frame.name].brightness >= share * typical]

    if shortest := min(frame.light for frame in frames):
        frames = [frame for frame in frames if frame.light < BRACKET * shortest]
    else:
        frames = lit(frames, 1 / MAX_GAIN)
        least = min(surveys[frame.name].clipped for frame in frames)
        frames = [frame for frame in frames if surveys[frame.name].clipped <= 1.5 * least + 0.01]
    return max(lit(frames, 0.5), key=lambda frame: surveys[frame.name].sharpness)


def follow(
    reference: Frame, frames: Sequence[Frame], device: torch.device, reporter: Reporter
) -> list[tuple[Frame, Track]]:
    """The other frames that show the reference's scene, with their motion."""
    others = [frame for frame in frames if frame is not reference]
    if not others:
        return []
    tracker = Tracker(reference.visible.to(device))
    count = max(1, working_memory(device) // BYTES_A_PIXEL[device.type] // reference.mosaic.numel())

    def track(group: Sequence[Frame]) -> list[tuple[Frame, Track]]:
        gains = [reference.light / frame.light if reference.light and frame.light else 1 for frame in group]
        tracks = tracker.track(torch.stack([frame.visible.to(device) for frame in group]), gains)
        reporter.advance(len(group))
        return [
            (frame, track)
            for frame, track, gain in zip(group, tracks, gains)
            if track.match >= MIN_MATCH and track.gain < MAX_DIMMING * max(gain, 1)
        ]

    reporter.start("aligning", len(others))
    groups = [others[start : start + count] for start in range(0, len(others), count)]
    return [pair for found in compute_map(track, groups, device) for pair in found]


def network_exposure(reference: Frame) -> float:
    """The gain that puts the network's knee where this scene needs it.

    Daylight merges best well under the knee, but the dark around lamps must be lifted clear of them.
    A gain over 1 stops well short of white, where the network would dim the stars.
    """
    mosaic = reference.visible[None].float()
    coarse = F.avg_pool2d(mosaic, 16).flatten()
    dark, bright = coarse.quantile(coarse.new_tensor([0.2, 0.99])).clamp(min=1e-4).tolist()
    peak = max(float(mosaic.max()), 0.008)
    return min(max(0.003 * peak / dark, 0.035 / bright, 0.12), max(1, 0.25 / peak))


def align_frames(
    frames: Sequence[Frame], reference: int | None, device: torch.device, reporter: Reporter
) -> tuple[AlignedBurst, list[Frame]]:
    """The burst, and the frames that it holds, reference first. What is left out is named in a note."""
    check_reference(reference, len(frames))
    repeats = repeats_of(frames)
    for index, original in repeats.items():
        reporter.note(f"{frames[index].name}: dropped, as a duplicate of {frames[original].name}")
    chosen = None if reference is None else frames[repeats.get(reference, reference)]
    frames = [frame for index, frame in enumerate(frames) if index not in repeats]
    remove_hot_pixels(frames)

    if chosen:
        tracked = follow(chosen, frames, device, reporter)
    else:
        surveys = dict(
            zip((frame.name for frame in frames), compute_map(survey, frames, torch.device("cpu")))
        )
        chosen = best_reference(frames, surveys)
        tracked = follow(chosen, frames, device, reporter)
        matched = {chosen.name, *(frame.name for frame, _ in tracked)}
        rest = [frame for frame in frames if frame.name not in matched]
        if len(rest) > len(matched):  # the sharpest frame may be the stray one
            other = best_reference(rest, surveys)
            if len(again := follow(other, rest, device, reporter)) > len(tracked):
                chosen, tracked = other, again

    used = [chosen, *(frame for frame, _ in tracked)]
    for frame in frames:
        if all(frame is not kept for kept in used):
            reporter.note(f"{frame.name}: dropped, as it cannot be aligned with {chosen.name}")
    still = 0 * tracked[0][1].flow if tracked else torch.zeros(2, 1, 1)
    burst = AlignedBurst(
        mosaics=[frame.mosaic for frame in used],
        gains=[1.0, *(track.gain for _, track in tracked)],
        flow=torch.stack([still, *(track.flow for _, track in tracked)]),
        picture=chosen.picture,
        exposure=network_exposure(chosen),
    )
    return burst, used
