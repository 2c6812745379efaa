"""Refusing a burst that is too large before its frames are read, with advice that would help."""

import math

from burstsr_cli.engine.burst.merge.frames import MAX_FRAMES, WORKING_BYTES, size_problem
from burstsr_cli.engine.burst.merge.merger import MARGIN
from burstsr_cli.engine.burst.merge.tiles import MAX_TILE, TILE_BYTES
from burstsr_cli.engine.burst.sources.source import CHALLENGE, Request, Source
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.runtime.devices import BASE_JOBS
from burstsr_cli.engine.runtime.memory import free_memory
from burstsr_cli.engine.runtime.parallel import cores

MAX_TIFF_BYTES = 2**32 - 2**24  # of a DNG too: offsets have 32 bits, and the tags need room
# Memory, in bytes a pixel
FRAME_BYTES = 3  # float16, and its fields of motion and light
OUTPUT_BYTES = {
    "dng": 18,
    "tif": 30,
    "png": 22,
    "jpg": 19,
    "webp": 36,
    "bmp": 22,
    CHALLENGE: 42,
}  # with copies
TILE_PIXELS = (MAX_TILE["cpu"] + 2 * MARGIN) ** 2
FEWER = "fewer frames (--frames, or a shorter --gap)"


def check_size(source: Source, request: Request, crop: tuple[int, int, int, int] | None) -> None:
    (count, height, width), first = source.shape, source.files[0]
    if problem := size_problem(count, height, width):
        advice = "; a shorter --gap splits a long sequence, and --frames takes its start"
        raise FileError(first, problem + advice * (count > MAX_FRAMES))
    region_width, region_height = crop[2:] if crop else (width, height)
    pixels = request.scale**2 * region_width * region_height
    smaller = "a smaller --scale, or " * (request.scale > 1) + ("a smaller --crop" if crop else "--crop")
    if request.format in ("dng", "tif") and 6 * pixels > MAX_TIFF_BYTES:
        raise FileError(first, f"the {request.format.upper()} would pass the 4 GB limit; try {smaller}")

    jobs = min(cores(), BASE_JOBS)
    frames = FRAME_BYTES * count * height * width
    aligning = min(jobs, count) * WORKING_BYTES * height * width
    tiles = math.prod(side + 2 * MARGIN for side in (region_width, region_height)) / TILE_PIXELS
    merging = min(jobs, tiles) * TILE_BYTES + OUTPUT_BYTES[request.format] * pixels
    if (needed := frames + max(aligning, merging)) > (free := free_memory()):
        if frames + aligning <= free:
            advice = f"try {smaller}"
        else:  # whole frames are aligned, however small the result
            advice = f"try {FEWER}" if needed - frames < free else "close other programs"
        amounts = f"about {needed / 2**30:.2g} GiB of memory, and {free / 2**30:.2g} GiB are free"
        raise FileError(first, f"this burst needs {amounts}; {advice}")
