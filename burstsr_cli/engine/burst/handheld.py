"""From a real camera's frames to an aligned burst: which is the reference, which are left out, and motion."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from burstsr_cli.engine.burst.frames import Frame, remove_hot_pixels, repeats_of, sharpness
from burstsr_cli.engine.burst.tiles import AlignedBurst
from burstsr_cli.engine.burst.tracking import Track, Tracker
from burstsr_cli.engine.devices import compute_map
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.reporting import Reporter

BRACKET = 1.2  # a frame with this much more light than the shortest is a longer exposure
MIN_MATCH = 0.45
MAX_GAIN_SURPRISE = 4.0  # between the measured brightness and what the tags suggest
PIXELS_AT_ONCE = {"cpu": 1_000_000, "cuda": 40_000_000, "mps": 25_000_000}


def check_reference(reference: int | None, count: int) -> None:
    if reference is not None and not 0 <= reference < count:
        raise UsageError(f"there is no reference frame {reference}: the burst has frames 0 to {count - 1}")


def best_reference(frames: Sequence[Frame], sharp: dict[str, float]) -> Frame:
    """The sharpest of the shortest exposures: the merge starts from it, so it must clip the least."""
    shortest = min(frame.light for frame in frames)
    candidates = [frame for frame in frames if not shortest or frame.light < BRACKET * shortest]
    return max(candidates, key=lambda frame: sharp[frame.name])


def follow(
    reference: Frame, frames: Sequence[Frame], device: torch.device, reporter: Reporter
) -> list[tuple[Frame, Track]]:
    """The other frames that show the reference's scene, with their motion."""
    others = [frame for frame in frames if frame is not reference]
    if not others:
        return []
    tracker = Tracker(reference.visible.to(device))
    count = max(1, PIXELS_AT_ONCE[device.type] // reference.mosaic.numel())

    def track(group: Sequence[Frame]) -> list[tuple[Frame, Track]]:
        gains = [reference.light / frame.light if reference.light and frame.light else 1 for frame in group]
        tracks = tracker.track(torch.stack([frame.visible.to(device) for frame in group]), gains)
        reporter.advance(len(group))
        return [
            (frame, track)
            for frame, track, gain in zip(group, tracks, gains)
            if track.match >= MIN_MATCH and 1 / MAX_GAIN_SURPRISE < track.gain / gain < MAX_GAIN_SURPRISE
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
    return min(max(0.003 / dark, 0.07 / bright, 0.12), max(1, 0.25 / max(float(mosaic.max()), 0.008)))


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
        sharp = dict(
            zip((frame.name for frame in frames), compute_map(sharpness, frames, torch.device("cpu")))
        )
        chosen = best_reference(frames, sharp)
        tracked = follow(chosen, frames, device, reporter)
        matched = {chosen.name, *(frame.name for frame, _ in tracked)}
        rest = [frame for frame in frames if frame.name not in matched]
        if len(rest) > len(matched):  # the sharpest frame may be the stray one
            other = best_reference(rest, sharp)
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
