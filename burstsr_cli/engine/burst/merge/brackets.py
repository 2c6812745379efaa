"""How bright each frame of a burst is, and which frames a wide bracket is merged on.

The network merges frames well within about 2 EV of the one that it starts from. A wider bracket is merged
in layers, each on an anchor frame of its own.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import CLIPPED, Frame
from burstsr_cli.engine.burst.motion.pyramid import block_peaks, block_sums

SPAN = 4.5  # times an anchor's light, either way: further off, a merge falls behind its longest frame alone
LINK = 18  # between two anchors at most: their layers then meet, and they share tones to be aligned by
DISTINCT = 1.5  # less than this between two frames is flicker, and no bracket
ALIKE = 1.2  # clipping cannot shrink a distinct step to less than this
MOSTLY_WHITE = 0.9  # a patch's mean
WORTH_A_LAYER = 1e-4  # the share of an anchor's samples that clip
BLACK = 1e-5  # below any patch's noise
PATCH = 16  # pixels a side, in which brightness is compared

Lights = Mapping[Frame, float]


def sorted_patches(frame: Frame) -> Tensor:
    """Their means, darkest first: as they are, and with each in which anything clips counted as white."""
    height, width = (side - side % PATCH for side in frame.visible.shape)
    mosaic = frame.visible[None, :height, :width].float()
    clips, means = block_peaks(mosaic, PATCH) >= CLIPPED, block_sums(mosaic, PATCH) / PATCH**2
    return torch.cat([means, means.masked_fill(clips, 1)]).flatten(1).sort().values


def patch_ratio(darker: Tensor, brighter: Tensor) -> float:
    """From sorted patches of two frames: the brighter half of those that neither clips."""
    end = int((brighter < MOSTLY_WHITE).sum())
    ours, theirs = (patches[end // 2 : end].clamp(min=BLACK) for patches in (darker, brighter))
    return float((theirs / ours).median().clamp(1, LINK**2)) if end else LINK


def brightness_ratio(darker: Tensor, brighter: Tensor) -> float:
    """Where glints clip in nearly every patch, the few others are mere chance: the plain means tell."""
    plain, unclipped = map(patch_ratio, darker, brighter)
    return plain if plain < ALIKE else unclipped


def lights_of(frames: Sequence[Frame]) -> Lights:
    """In proportion to each frame's exposure: by their tags, or else by their tones, unaligned."""
    if all(frame.light for frame in frames):
        return {frame: frame.light for frame in frames}
    tones = {frame: sorted_patches(frame) for frame in frames}
    order = sorted(frames, key=lambda frame: float(tones[frame][0].mean()))
    lights, step = {order[0]: 1.0}, order[0]
    for frame in order[1:]:  # from the last distinct step: small errors would add up from frame to frame
        lights[frame] = lights[step] * brightness_ratio(tones[step], tones[frame])
        step = frame if lights[frame] >= DISTINCT * lights[step] else step
    return lights if max(lights.values()) >= DISTINCT else dict.fromkeys(frames, 1.0)


def apart(a: Frame, b: Frame, lights: Lights) -> float:
    return max(lights[a] / lights[b], lights[b] / lights[a])


def by_excess(anchor: Frame, frames: Sequence[Frame], lights: Lights) -> dict[float, list[Frame]]:
    """`frames` by how many times the anchor's light they have, to a third of a stop. 1 is no more."""
    groups: dict[float, list[Frame]] = {}
    for frame in frames:
        excess = lights[frame] / lights[anchor]
        groups.setdefault(2 ** (round(3 * math.log2(excess)) / 3) if excess > DISTINCT else 1, []).append(
            frame
        )
    return groups


def next_anchors(anchor: Frame, frames: Sequence[Frame], lights: Lights, longer: bool) -> list[Frame]:
    """Frames for the next longer or shorter layer, best first; none if `anchor`'s own layer does the job."""
    beyond = [frame for frame in frames if (lights[frame] > lights[anchor]) == longer]
    beyond = [frame for frame in beyond if apart(anchor, frame, lights) > (SPAN if longer else DISTINCT)]
    if beyond and not longer and (anchor.visible[::3, ::3] >= CLIPPED).float().mean() < WORTH_A_LAYER:
        return []
    beyond.sort(key=lambda frame: apart(anchor, frame, lights))
    within = [frame for frame in beyond if apart(anchor, frame, lights) <= LINK]
    return within[::-1] + beyond[len(within) :]
