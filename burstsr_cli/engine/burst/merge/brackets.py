"""How bright each frame of a burst is, and which frames a wide bracket is merged on.

The network merges frames well within about 2 EV of the one that it starts from. A wider bracket is merged
in layers, each on an anchor frame of its own.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import CLIPPED, Frame
from burstsr_cli.engine.burst.motion.tracking import GREY_CLIPS

SPAN = 4.5  # times an anchor's light, either way: further off, a merge falls behind its longest frame alone
LINK = 18  # between two anchors at most: their layers then meet, and they share tones to be aligned by
DISTINCT = 1.5  # less than this between two frames is flicker, and no bracket
WORTH_A_LAYER = 1e-4  # the share of an anchor's samples that clip
PATCH = 16  # pixels a side, in which brightness is compared

Lights = Mapping[Frame, float]


def brightness_ratio(darker: Tensor, brighter: Tensor) -> float:
    """From the sorted patches of two frames: the brighter half of those that neither clips."""
    end = int((brighter < GREY_CLIPS).sum())
    ours, theirs = (float(patches[end // 2 : end].sum()) for patches in (darker, brighter))
    return min(max(theirs / ours, 1), LINK**2) if ours > 0 else LINK if theirs > 0 else 1


def lights_of(frames: Sequence[Frame]) -> Lights:
    """In proportion to each frame's exposure: by their tags, or else by their tones, unaligned."""
    if all(frame.light for frame in frames):
        return {frame: frame.light for frame in frames}
    tones = {
        frame: F.avg_pool2d(frame.visible[None].float(), PATCH).flatten().sort().values for frame in frames
    }
    order = sorted(frames, key=lambda frame: float(tones[frame].mean()))
    lights = {order[0]: 1.0}
    for darker, brighter in pairwise(order):
        lights[brighter] = lights[darker] * brightness_ratio(tones[darker], tones[brighter])
    return lights if lights[order[-1]] >= DISTINCT else dict.fromkeys(frames, 1.0)


def apart(a: Frame, b: Frame, lights: Lights) -> float:
    return max(lights[a] / lights[b], lights[b] / lights[a])


def next_anchors(anchor: Frame, frames: Sequence[Frame], lights: Lights, longer: bool) -> list[Frame]:
    """Frames for the next longer or shorter layer, best first; none if `anchor`'s own layer does the job."""
    beyond = [frame for frame in frames if (lights[frame] > lights[anchor]) == longer]
    beyond = [frame for frame in beyond if apart(anchor, frame, lights) > (SPAN if longer else DISTINCT)]
    if beyond and not longer and (anchor.visible[::3, ::3] >= CLIPPED).float().mean() < WORTH_A_LAYER:
        return []
    beyond.sort(key=lambda frame: apart(anchor, frame, lights))
    within = [frame for frame in beyond if apart(anchor, frame, lights) <= LINK]
    return within[::-1] + beyond[len(within) :]
