"""A burst with all that was found about its frames, ready to be merged tile by tile.

Fields lie on a frame's knots: one for each 8 x 8 block, from the corner of its picture.
"""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.burst.motion.pyramid import KNOT
from burstsr_cli.engine.formats.camera.fringes import Fringes


class Layer(NamedTuple):
    """Part of a wide bracket, merged on a frame of its own. Its fields lie on the whole burst's reference."""

    burst: "AlignedBurst"
    gain: Tensor  # (3, 1, 1): brings it to the whole burst's scale
    flow: Tensor  # (2, rows, columns): to the places in its own reference that show the same
    usable: Tensor  # (1, rows, columns): 0 where it shows something else, or nothing


@dataclass(frozen=True)
class AlignedBurst:
    frames: list[Frame]  # the reference first; their mosaics have one size
    gains: list[float]  # bring each frame to the reference's brightness
    flow: Tensor  # (N, 2, rows, columns), as `Track.flow`
    exposure: float = 1  # what the network sees is this much brighter
    challenge: bool = False  # by the challenge's generator: other pixel centres, affine motion, no clipping
    light: Tensor | None = None  # (N, 3, rows, columns): a further gain for each colour and place
    agreement: Tensor | None = None  # (N, 1, rows, columns): 0 where a frame shows something else
    unbanding: Tensor | None = None  # (3, rows, columns): the gain that takes the reference's bands out
    helped: Tensor | None = None  # (1, rows, columns): 1 where the reference has help from another frame
    fringes: Fringes | None = None  # of the lens, to be removed from every layer
    layers: tuple[Layer, ...] = ()
    quick: bool = False  # it was aligned, and is to be merged, with the shortcuts of `--fast`

    @property
    def reference(self) -> Frame:
        return self.frames[0]

    @property
    def all_gains(self) -> dict[Frame, float]:
        """Of the frames of every layer, the reference first."""
        gains = dict(zip(self.frames, self.gains))
        for layer in self.layers:
            for frame, gain in zip(layer.burst.frames, layer.burst.gains):
                gains.setdefault(frame, gain * float(layer.gain[1]))
        return gains

    @property
    def ceiling(self) -> float:
        """Where the merged picture clips: above 1 if a shorter layer fills the reference's highlights."""
        return max([1, *(float(layer.gain.min()) for layer in self.layers)])

    def fallback(self, region: Box) -> float:
        """The share of a `region` of the reference's mosaic that comes from the reference alone."""
        if self.helped is None:
            return 1
        rows, columns = region.slices(origin=self.reference.picture)
        knots = [slice(side.start // KNOT, -(-side.stop // KNOT)) for side in (rows, columns)]
        return 1 - float(self.helped[0, knots[0], knots[1]].mean())
