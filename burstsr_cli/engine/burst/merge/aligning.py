"""Aligning frames on a given reference: their motion, their light and their ghosts, layer by layer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst, Layer
from burstsr_cli.engine.burst.merge.bands import suspected_bands
from burstsr_cli.engine.burst.merge.brackets import DISTINCT, SPAN, Lights, apart, by_excess, next_anchors
from burstsr_cli.engine.burst.merge.comparison import Comparison, colour_planes, compare
from burstsr_cli.engine.burst.merge.exposure import network_exposure
from burstsr_cli.engine.burst.merge.focus import focused_elsewhere
from burstsr_cli.engine.burst.merge.frames import WORKING_BYTES, Frame
from burstsr_cli.engine.burst.merge.ghosts import agreement
from burstsr_cli.engine.burst.merge.light import broad_gain, even_light, for_pixels
from burstsr_cli.engine.burst.merge.tones import even_tones
from burstsr_cli.engine.burst.motion.pyramid import KNOT
from burstsr_cli.engine.burst.motion.tracking import Track, Tracker
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.devices import compute_map, working_memory
from burstsr_cli.engine.runtime.grids import pixel_grid, read_at

MIN_MATCH = 0.35  # other scenes score lower, and very noisy or blurred frames of this one higher
BYTES_A_PIXEL = {"cpu": 300, "cuda": 50, "mps": 50}  # a CPU is faster with less at once

Followed = dict[Frame, Track]


def carried(values: Tensor, flow: Tensor, padding: str = "border") -> Tensor:
    """A field (C, rows, columns) as seen from the knots that `flow` leads into it."""
    x, y = pixel_grid(flow.shape[1], flow.shape[2], flow.device) + flow / KNOT
    return read_at(values[None], x[None], y[None], padding=padding)[0]


def assemble(reference: Frame, followed: Followed, device: torch.device) -> AlignedBurst:
    exposure = network_exposure(reference)
    if not followed:
        return AlignedBurst([reference], [1.0], torch.zeros(1, 2, 1, 1), exposure)
    tracks, planes = list(followed.values()), colour_planes(reference, device)
    flows = [track.flow for track in tracks]
    pairs, bytes_each = list(followed.items()), WORKING_BYTES * reference.mosaic.numel()
    blocks = list(compute_map(lambda pair: compare(*pair, reference, planes), pairs, device, bytes_each))
    lights, unbanding = even_light(blocks, flows)
    agreements = [agreement(each, light, reference.developed) for each, light in zip(blocks, lights)]
    helped = torch.zeros_like(agreements[0])
    for track, each, agrees in zip(tracks, blocks, agreements):
        helping = agrees * each.unclipped if track.gain < 1 / 2 else agrees
        helped = helped.maximum(carried(helping, -track.flow, "zeros").round())
    return AlignedBurst(
        frames=[reference, *followed],
        gains=[1.0, *(track.gain for track in tracks)],
        flow=torch.stack([torch.zeros_like(flows[0]), *flows]),
        exposure=exposure,
        light=torch.stack([torch.ones_like(lights[0]), *map(for_pixels, lights)]),
        agreement=torch.stack([torch.ones_like(agreements[0]), *agreements]),
        unbanding=None if unbanding is None else for_pixels(unbanding),
        helped=helped,
    )


@dataclass
class Aligner:
    lights: Lights
    device: torch.device
    reporter: Reporter
    quick: bool = False
    too_dark: set[Frame] = field(default_factory=set)  # frames of the scene that would add only noise
    refocused: set[Frame] = field(default_factory=set)  # and those that are sharp at another distance

    def follow(self, reference: Frame, frames: Sequence[Frame]) -> Followed:
        """Those of `frames` that show the reference's scene."""
        if not frames:
            return {}
        device, bands = self.device, suspected_bands(reference, frames)
        count = max(1, working_memory(device) // BYTES_A_PIXEL[device.type] // reference.mosaic.numel())

        def searched(frame: Frame, brighter: float) -> Tensor:
            """Clipped as a frame that is so much `brighter` is, or the edges of highlights would differ."""
            mosaic = bands.flattened(frame) if bands else frame.for_motion()
            return mosaic.clamp(max=1 / brighter).to(device) if brighter > DISTINCT else mosaic.to(device)

        def follow_group(tracker: Tracker, group: Sequence[Frame]) -> Followed:
            gains = [self.lights[reference] / self.lights[frame] for frame in group]
            tracks = tracker.track(torch.stack(list(map(searched, group, gains))), gains)
            self.reporter.advance(len(group))
            return {frame: track for frame, track in zip(group, tracks) if track.match >= MIN_MATCH}

        self.reporter.start("aligning", len(frames))
        followed: Followed = {}
        for brighter, alike in by_excess(reference, frames, self.lights).items():
            work = partial(follow_group, Tracker(searched(reference, brighter), self.quick))
            groups = [alike[at : at + count] for at in range(0, len(alike), count)]
            for found in compute_map(work, groups, device, WORKING_BYTES * count * reference.mosaic.numel()):
                followed |= found
        return {frame: followed[frame] for frame in frames if frame in followed}

    def on_anchor(self, anchor: Frame, anchors: Sequence[Frame], frames: Sequence[Frame]) -> AlignedBurst:
        """One layer: the frames near `anchor`'s light, and those that are nearer to no other's."""

        def belongs(frame: Frame) -> bool:
            nearest = min(apart(frame, other, self.lights) for other in anchors)
            return frame is not anchor and apart(frame, anchor, self.lights) <= max(SPAN, nearest)

        followed = self.follow(anchor, list(filter(belongs, frames)))
        dark = {frame for frame, track in followed.items() if track.gain > SPAN}
        self.too_dark |= dark
        followed = {frame: track for frame, track in followed.items() if frame not in dark}
        self.refocused |= focused_elsewhere(anchor, followed)
        followed = {frame: track for frame, track in followed.items() if frame not in self.refocused}
        if anchor.developed:
            even_tones(anchor, followed)
        return replace(assemble(anchor, followed, self.device), quick=self.quick)

    def chain(
        self, reference: Frame, frames: Sequence[Frame], longer: bool
    ) -> list[tuple[Frame, Track, Comparison]]:
        """The anchors on one side of `reference`, outwards, each with how the one before it lies on it."""
        for anchor in next_anchors(reference, frames, self.lights, longer):
            if track := self.follow(anchor, [reference]).get(reference):
                blocks = compare(reference, track, anchor, colour_planes(anchor, self.device))
                return [(anchor, track, blocks), *self.chain(anchor, frames, longer)]
            frames = [frame for frame in frames if frame is not anchor]  # of another scene
        return []

    def align(self, reference: Frame, frames: Sequence[Frame]) -> AlignedBurst:
        chains = {longer: self.chain(reference, frames, longer) for longer in (True, False)}
        anchors = [reference, *(anchor for chain in chains.values() for anchor, _, _ in chain)]
        burst = self.on_anchor(reference, anchors, frames)
        layers, helped = [], burst.helped
        for longer, chain in chains.items():
            gain, flow, usable = torch.ones(3, 1, 1), None, torch.ones(())
            for anchor, track, blocks in chain:
                flow = torch.zeros_like(track.flow) if flow is None else flow
                colour = broad_gain(blocks, uniform=True).exp().mean((1, 2), keepdim=True)
                # A shorter layer fills what the others clip, so it is wanted even where things moved.
                shows = blocks.inside * (agreement(blocks, colour, anchor.developed) if longer else 1.0)
                gain, usable = gain / (track.gain * colour), usable * carried(shows, flow)
                helping = (usable * carried(blocks.unclipped.float(), flow)).round()
                helped = helping if helped is None else helped.maximum(helping)
                flow = flow + carried(track.flow, flow)
                layers.append(Layer(self.on_anchor(anchor, anchors, frames), gain, flow, usable))
        return replace(burst, layers=tuple(layers), helped=helped)
