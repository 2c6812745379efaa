"""Opening one frame of a file in LibRaw."""

from typing import BinaryIO

import rawpy


def open_frame(file: BinaryIO, index: int) -> rawpy.RawPy:
    """LibRaw picks the frame as it opens the file. `rawpy.imread` tells it too late, and gets frame 0."""
    raw = rawpy.RawPy()
    raw.set_unpack_params(shot_select=index)
    raw.open_buffer(file)
    return raw
