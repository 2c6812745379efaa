"""Hand-held motion: a search, then coarse to fine, one smooth camera motion plus a local correction.

The correction follows the blocks' measurements only where they are significant. So it bends to parallax
on texture, and stays at zero where noise hides the gradients, which is where plain dense flow draws worms.

Flow runs from a frame to the reference: frame(p) shows what reference(p + flow(p)) does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.motion.block_flow import Blocks, significant, times
from burstsr_cli.engine.burst.motion.filters import enlarge, halve, smooth
from burstsr_cli.engine.burst.motion.pyramid import (
    BLOCK,
    block_peaks,
    block_sums,
    gradient_energy,
    grey_pyramid,
    warp,
)
from burstsr_cli.engine.burst.motion.search import SEARCH_SIDE, search
from burstsr_cli.engine.burst.motion.second_motion import Lead, find_leads, verdicts

OTHER_MOTIONS = 2  # a frame at most, since each takes as long as the first
ANOTHER_MOTION = 1.5  # pixels of a level: closer than this, two flows may be the same one, roughly known
GROWING_STEPS = 6  # for a second motion, which is known in one tile at first, and spreads with each step
STEPS = 2  # of Lucas-Kanade at each level; a third changes nothing
QUICK_FROM_LEVEL = 2  # of the search: frames of over 640 px; smaller ones take no time anyway
CHANCE = (0.2, 0.4)  # coherence that noise may reach: at the finest level, and where an error would grow
# Tones are straight up to this share of the scene's median, plus a floor for the read noise of a black one.
STRAIGHT_SHARE, STRAIGHT_FLOOR = 0.5, 0.002

# A frame's gain
MAX_GAIN = 20.0  # between two frames, beyond what their tags say
GREY_CLIPS = 0.55  # green clips first, when the grey of a white surface is about this bright
AGREEING_MISFITS, AGREEING_SHARE = 3, 0.03  # a block further off than these two together has moved
GAIN_DOUBT = 30  # a gain is half believed when the blocks' sum is this many times its noise

# Whether a frame shows the reference's scene
FINEST_CHECK_LEVEL = 2  # at finer ones there is too much noise to tell
NOISE_MARGIN = 1.5  # gradients count as the scene's above this many times what noise could give
BENEFIT_OF_DOUBT = 0.02  # a frame counts as matching on this share of its area, so a featureless one passes


@dataclass(frozen=True)
class Track:
    flow: Tensor  # (2, H / 8, W / 8): (x, y) in mosaic pixels, at the centres of 8 x 8 blocks
    gain: float  # brings the frame to the reference's brightness
    match: float  # 1 if all that stands above the noise was found again, near 0 for another scene


def brightness(ours: Tensor, theirs: Tensor, usable: Tensor) -> Tensor:
    """The gain from block means `ours` to `theirs`, each (N, blocks).

    Things that moved have no say, and a scene that is lost in its noise gets a gain of 1.
    """

    def median(x: Tensor, among: Tensor) -> Tensor:
        return x.where(among, torch.nan).nanmedian(1, keepdim=True).values

    both = ours + theirs
    gain = median(theirs / ours, usable & (both >= median(both, usable))).clamp(1 / MAX_GAIN, MAX_GAIN)
    misfit = (theirs - gain * ours).abs()
    agreeing = usable & (misfit <= AGREEING_MISFITS * median(misfit, usable) + AGREEING_SHARE * both)
    ours, theirs, count = ((x * agreeing).sum(1).clamp(min=1e-9) for x in (ours, theirs, 1))
    doubt = GAIN_DOUBT * median(misfit, usable)[:, 0].nan_to_num(1) * count.sqrt() + 1e-6
    return (theirs / ours) ** (1 / (1 + (doubt / theirs.minimum(ours)) ** 2))


def above_noise(image: Tensor, finest: Tensor, depth: int) -> Tensor:
    """Per block of `image`, `depth` levels over `finest`: the share of its gradient that cannot be noise."""
    energy, noise = map(gradient_energy, (image, finest))
    noise = (
        F.adaptive_avg_pool2d(noise.cpu(), (energy.shape[2], energy.shape[3])).to(energy.device) / 4**depth
    )
    return (1 - NOISE_MARGIN * smooth(noise) / (smooth(energy) + 1e-14)).clamp(min=0)


class Motion(NamedTuple):
    """At one level."""

    camera: Tensor  # (2, N, 6)
    flow: Tensor  # (2, N, rows, columns): the camera's, and the local correction


def descend(pyramid: Sequence[Blocks], camera: Tensor, asked: Tensor | None = None) -> list[Motion]:
    """The motion at each level of a `pyramid` that ends in the finest, from a `camera` at its first.

    A second motion has only the blocks that are `asked` at that level to go by.
    """
    found: list[Motion] = []
    local = torch.zeros_like(pyramid[0].mean_slope)
    for blocks in pyramid:
        if found:
            camera, local = 2 * camera, 2 * enlarge(local, 2, blocks.centres)
            asked = None if asked is None else enlarge(asked, 2, local)
        chance = CHANCE[blocks is not pyramid[-1]]
        for _ in range(STEPS if found or asked is None else GROWING_STEPS):
            precision, pull = blocks.measure(blocks.camera_flow(camera) + local, chance)
            if asked is not None:
                precision, pull = precision * asked, pull * asked
            camera = blocks.fit_camera(camera, precision, pull)
            local = significant(precision, pull - times(precision, blocks.camera_flow(camera)))
        found.append(Motion(camera, blocks.camera_flow(camera) + local))
    return found


def follow_lead(pyramid: Sequence[Blocks], first: Motion, rigid: Tensor, lead: Lead) -> Tensor:
    """The finest flow of what moves as `lead` does, for one frame, from the level where that was seen.

    The `first` motion has often bent to fit both, so this one starts from the search's `rigid` turn, or from
    none, as two things that slide past each other look like a turn too.
    """
    blocks, starts = pyramid[0], []
    for turn in rigid, torch.zeros_like(rigid):
        at_lead = blocks.camera_flow(first.camera - turn)[:, :, lead.row, lead.column] + lead.shift[:, None]
        camera = turn + F.pad(at_lead[..., None], (0, 5))
        starts.append((camera, verdicts(blocks, first.flow, blocks.camera_flow(camera))))
    camera, verdict = max(starts, key=lambda start: float(start[1].sum()))
    taken = (verdict < 0) & ((first.flow - blocks.camera_flow(camera)).norm(dim=0) > ANOTHER_MOTION)
    return descend(pyramid, camera, (~taken).float())[-1].flow


def with_other_motions(pyramid: Sequence[Blocks], found: Sequence[Motion], rigid: Tensor) -> Tensor:
    """The finest flow, with further motions where a level shows them. `rigid` is at the coarsest level."""
    flow = found[-1].flow.clone()
    tries = [OTHER_MOTIONS] * flow.shape[1]
    known = flow
    # The finest level comes twice: a second motion may uncover a third, or the first one without its bend.
    for visit, level in enumerate([len(pyramid) - 1, *reversed(range(len(pyramid)))]):
        if visit == 1 and min(tries) == OTHER_MOTIONS:
            continue  # nothing has changed
        blocks, camera = pyramid[level], found[level].camera
        known = flow if level == len(pyramid) - 1 else halve(known) / 2
        for index, lead in enumerate(find_leads(blocks, camera, known)):
            if lead and tries[index]:
                tries[index] -= 1
                own, frame = [each.of_frame(index) for each in pyramid[level:]], slice(index, index + 1)
                other = follow_lead(
                    own, Motion(camera[:, frame], known[:, frame]), rigid[:, frame] * 2**level, lead
                )
                flow[:, frame] = other.where(verdicts(own[-1], flow[:, frame], other) > 0, flow[:, frame])
    return flow


class Tracker:
    """Follows frames against one reference. Mosaics are linear, with white at 1, in any Bayer order.

    `quick` leaves out the finest level of a large frame, which is three quarters of the work.
    """

    def __init__(self, reference: Tensor, quick: bool = False):
        self.levels = grey_pyramid(reference[None])
        height, width = reference.shape
        self.extents = [(height / 2 ** (n + 1), width / 2 ** (n + 1)) for n in range(len(self.levels))]
        self.search_level = min(sum(max(size) > SEARCH_SIDE for size in self.extents), len(self.levels) - 1)
        self.check_level = min(max(self.search_level, FINEST_CHECK_LEVEL), len(self.levels) - 1)
        self.offset = STRAIGHT_SHARE * self.levels[-1].median().clamp(min=0) + STRAIGHT_FLOOR
        self.textured = self.texture(self.levels)
        self.finest = int(quick and self.search_level >= QUICK_FROM_LEVEL)
        larger = dict(list(enumerate([reference[None, None], *self.levels[:-1]]))[self.finest :])
        fine = {n: smooth(image.float()) for n, image in larger.items()}
        self.searched, self.brightest = fine[self.search_level], float(fine[self.finest].max())
        self.fine = {n: self.evened(image) for n, image in fine.items()}

    def evened(self, linear: Tensor) -> Tensor:
        """About a square root, which evens out the noise, but straight through the noise around black."""
        return linear / linear.clamp(min=0).add_(self.offset).sqrt_().add_(self.offset.sqrt())

    def texture(self, levels: list[Tensor]) -> Tensor:
        return above_noise(levels[self.check_level], levels[0], self.check_level)

    def first_guess(self, levels: list[Tensor], gains: Tensor) -> tuple[Tensor, Tensor]:
        """The camera motion at the search level, and the gains that the frames turn out to need.

        Where noise hides the search level's detail, the answer of the next coarser level stands.
        """
        at, camera = self.search_level, levels[0].new_zeros(2, len(gains), 6)
        for n in reversed(range(at, min(at + 2, len(levels)))):
            height, width = map(int, self.extents[n])
            frames, reference = (
                self.evened(x[..., :height, :width]) for x in (gains * levels[n], self.levels[n])
            )
            found, stands_out = search(frames, reference)
            camera = found.where(stands_out, 2 * camera)
        blocks = Blocks(levels[at], self.searched, self.extents[at])
        flow = blocks.camera_flow(camera)
        pair = torch.cat([blocks.frames, blocks.seen(flow)])
        unclipped = block_peaks(pair).amax(0) < GREY_CLIPS
        ours, theirs = block_sums(pair) / BLOCK**2
        means = (x.flatten(1) for x in (gains * ours, theirs, unclipped & blocks.inside(flow)[0]))
        return camera, gains * brightness(*means).view_as(gains)

    def match(self, blocks: Blocks, flow: Tensor, textured: Tensor) -> Tensor:
        theirs = warp(self.textured, (blocks.centres + blocks.half + flow) / BLOCK - 0.5)
        expected = textured.maximum(theirs) * blocks.inside(flow)
        seen = blocks.seen(flow)
        apart, *each = (smooth(gradient_energy(x)) for x in (blocks.frames - seen, blocks.frames, seen))
        found = (1 - apart / (sum(each) + 1e-14)).clamp(0, 1).minimum(expected)
        doubt = BENEFIT_OF_DOUBT * expected[0, 0].numel()
        return ((found * expected).sum((0, 2, 3)) + doubt) / (expected.square().sum((0, 2, 3)) + doubt)

    def track(self, mosaics: Tensor, expected_gains: list[float]) -> list[Track]:
        """`mosaics` is (N, H, W), and `expected_gains` are what the exposure settings suggest."""
        levels = grey_pyramid(mosaics)
        camera, gains = self.first_guess(levels, levels[0].new_tensor(expected_gains).view(-1, 1, 1))
        pyramid, clips = [], float(gains.min()) < self.brightest  # coarsest first
        for n in reversed(self.fine):
            # What one of the two clips, the other must not show.
            reference = self.fine[n].minimum(self.evened(gains)) if clips else self.fine[n]
            frames = self.evened((gains * levels[n]).clamp_(max=1))
            pyramid.append(Blocks(frames, reference.expand(-1, len(gains), -1, -1), self.extents[n]))
        rigid = camera / 2 ** (len(levels) - 1 - self.search_level)
        found = descend(pyramid, rigid)

        check = len(levels) - 1 - self.check_level
        matches = self.match(pyramid[check], found[check].flow, self.texture(levels))
        flow = with_other_motions(pyramid, found, rigid)
        flow = pyramid[-1].sharpen(flow)
        if self.finest:
            flow = 2 * enlarge(flow, 2, levels[0][..., ::BLOCK, ::BLOCK])
        flows = 2 * flow.transpose(0, 1).cpu()
        return list(map(Track, flows, gains.flatten().tolist(), matches.tolist()))
