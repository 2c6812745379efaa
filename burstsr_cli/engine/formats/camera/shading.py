"""Lens shading, as the GainMaps of a phone's DNG undo it."""

from dataclasses import dataclass

import numpy as np

from burstsr_cli.engine.formats.camera.opcodes import GainMap


@dataclass(frozen=True)
class Shading:
    """`maps` describe the active area, of `size`. The samples lack its first `lost` rows and columns."""

    maps: list[GainMap]
    size: tuple[int, int]
    lost: tuple[int, int]

    def apply(self, samples: np.ndarray) -> None:
        """Multiply the (H, W) or (H, W, planes) float samples, in place, each by its own gain."""
        planes = np.atleast_3d(samples)
        for gain_map in self.maps:
            rows, columns = (
                covered[-(-max(0, lost - covered.start) // covered.step) :]
                for covered, lost in zip((gain_map.rows, gain_map.columns), self.lost)
            )
            place = [
                slice(covered.start - lost, max(0, covered.stop - lost), covered.step)
                for covered, lost in zip((rows, columns), self.lost)
            ]
            down, across = (
                (np.array(covered) + 0.5) / side for covered, side in zip((rows, columns), self.size)
            )
            for plane in (plane for plane in range(planes.shape[2]) if plane in gain_map.planes):
                planes[*place, plane] *= gain_map.at(down, across, plane)
