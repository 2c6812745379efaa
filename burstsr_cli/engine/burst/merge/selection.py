"""From a real camera's frames to an aligned burst: which is the reference, and which are left out."""

from collections.abc import Callable, Sequence

import torch

from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst
from burstsr_cli.engine.burst.merge.aligning import Aligner
from burstsr_cli.engine.burst.merge.brackets import lights_of
from burstsr_cli.engine.burst.merge.focus import refuse_focus_stack
from burstsr_cli.engine.burst.merge.frames import WORKING_BYTES, Frame
from burstsr_cli.engine.burst.merge.reference import appraise, best_reference, check_reference
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.devices import compute_map


def duplicates_in(frames: Sequence[Frame]) -> dict[Frame, Frame]:
    """Each frame that is a copy of an earlier one, with that one. They would turn noise into detail."""
    first: dict[int, Frame] = {}
    pairs = [(frame, first.setdefault(frame.checksum, frame)) for frame in frames]
    return {a: b for a, b in pairs if a is not b and torch.equal(a.mosaic, b.mosaic)}


def align_on_best(frames: Sequence[Frame], aligner: Aligner) -> AlignedBurst:
    """The sharpest frame may be a stray one, so if most are left out, the best of those gets a try."""
    bytes_each = WORKING_BYTES * frames[0].mosaic.numel()
    appraisals = dict(zip(frames, compute_map(appraise, frames, torch.device("cpu"), bytes_each)))
    burst = aligner.align(best_reference(frames, appraisals), frames)
    used = burst.all_gains
    rest = [frame for frame in frames if frame not in used and frame not in aligner.refocused]
    if len(rest) > len(used):
        other = aligner.align(best_reference(rest, appraisals), rest)
        return other if len(other.all_gains) > len(used) else burst
    return burst


def align_frames(
    frames: Sequence[Frame],
    reference: int | None,
    device: torch.device,
    reporter: Reporter,
    set_aside: Callable[[Frame], None] | None = None,
    quick: bool = False,
) -> tuple[AlignedBurst, list[Frame]]:
    """The burst, and the frames that it holds, reference first. What is left out is named in a note.

    A frame that may show another scene goes to `set_aside` instead, for a caller that merges those too.
    `quick` takes the shortcuts of `--fast`.
    """
    check_reference(reference, len(frames))
    duplicates = duplicates_in(frames)
    for copy, original in duplicates.items():
        reporter.note(f"{copy.name}: dropped, as a duplicate of {original.name}")
    distinct = [frame for frame in frames if frame not in duplicates]

    aligner = Aligner(lights_of(distinct), device, reporter, quick)
    if reference is None:
        burst = align_on_best(distinct, aligner)
    else:
        burst = aligner.align(duplicates.get(frames[reference], frames[reference]), distinct)

    used = list(burst.all_gains)
    if reference is None:
        refuse_focus_stack(burst.reference, len(aligner.refocused), len(used))
    for frame in (frame for frame in distinct if frame not in used):
        if frame in aligner.refocused:
            reporter.note(f"{frame.name}: dropped, as it is focused elsewhere than {burst.reference.name}")
        elif frame in aligner.too_dark:
            reporter.note(f"{frame.name}: dropped, as it is far darker than {burst.reference.name}")
        elif set_aside:
            set_aside(frame)
        else:
            reporter.note(f"{frame.name}: dropped, as it cannot be aligned with {burst.reference.name}")
    return burst, used
