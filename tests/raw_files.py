"""DNG files of any layout: other patterns, full colour, grey, tiles, previews and several frames."""

import struct

import cv2
import numpy as np
from cameras import BLACK, GAINS, WHITE, XYZ_TO_CAMERA
from PIL.ExifTags import Base as Tag

from burstsr_cli.engine.formats.camera import dng, tiff
from burstsr_cli.engine.formats.camera.linear_dng import append_preview
from burstsr_cli.engine.formats.camera.mosaics import pattern_of

X_TRANS, QUAD_BAYER = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG", "RRGGRRGGGGBBGGBB"
SHORT, LONG, BYTES = 3, 4, 7


def counts_of(samples, black=BLACK, white=WHITE):
    return np.rint(black + samples * (white - black)).clip(0, white)


def write(path, frames, order="RGGB", black=BLACK, white=WHITE, tags=None, preview=None, tiled=False):
    """`frames` are counts, one array or a list. With no `order` they are grey, or full colour."""
    frames = [np.atleast_3d(frame).astype("<u2") for frame in (frames if type(frames) is list else [frames])]
    planes = frames[0].shape[2]
    layout = {
        Tag.PhotometricInterpretation: (SHORT, 32803 if order else 34892),
        Tag.BlackLevel: (LONG, (black,) * planes),
        Tag.WhiteLevel: (LONG, (white,) * planes),
    }
    if order:
        pattern = pattern_of(order)
        layout |= {
            Tag.CFARepeatPatternDim: (SHORT, pattern.shape),
            33422: (1, bytes(pattern.ravel().tolist())),
        }
    layout |= tags or {}
    main = dng.version_tags({}) | {Tag.Make: (2, "Test"), Tag.Model: (2, "Cam")}
    if order or planes == 3:
        main |= dng.colour_tags(XYZ_TO_CAMERA, GAINS)

    def append(frame, own):
        if tiled:
            own = tiff.append_tiles(file, frame, lambda tile: tile) | own
            return tiff.append(file, tiff.directory(own, file.tell()))
        return tiff.append_strip(file, tiff.pixel_tags(frame.shape, 16, 1) | own, frame.tobytes())

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(tiff.header())
        others = [append(frame, layout) for frame in frames[1:]]
        others += [] if preview is None else [append_preview(file, preview)]
        first = append(frames[0], main | layout | ({Tag.SubIFDs: (LONG, tuple(others))} if others else {}))
        file.seek(0)
        file.write(tiff.header(first))
    return path


def write_all(folder, frames, **options):
    """`frames` run from 0 to 1."""
    for index, frame in enumerate(frames):
        write(folder / f"{index}.dng", counts_of(frame), **options)
    return folder


def views(truth, count=4, noise=0.004, shifts=None):
    """Shaken, noisy frames of half the truth's size, in full colour."""
    random = np.random.default_rng(1)
    shifts = shifts or [(0, 0), *random.uniform(-2, 2, (count - 1, 2))]
    blurred, size = cv2.GaussianBlur(truth, (0, 0), 0.8), (truth.shape[1] // 2, truth.shape[0] // 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moves = [np.array([[2, 0, 2 * x + 0.5], [0, 2, 2 * y + 0.5]]) for x, y in shifts]
    clean = np.array([cv2.warpAffine(blurred, move, size, None, flags, cv2.BORDER_REFLECT) for move in moves])
    return clean + noise * random.standard_normal(clean.shape, np.float32)


def opcode_list(*opcodes):
    packed = [struct.pack(">4I", code, 0x01030000, 0, len(body)) + body for code, body in opcodes]
    return BYTES, struct.pack(">I", len(packed)) + b"".join(packed)


def gain_map(gains, area=(0, 0, 0, 0), pitch=1):
    """An opcode whose grid of `gains` spans the frame. The empty area stands for all of it."""
    gains = np.array(gains, ">f4")
    spacing = [1 / max(1, points - 1) for points in gains.shape]
    return 9, struct.pack(
        ">10I4dI", *area, 0, 1, pitch, pitch, *gains.shape, *spacing, 0, 0, 1
    ) + gains.tobytes()
