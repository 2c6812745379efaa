"""Small data sets on disk, in the published layouts, for the tests of reading and scoring."""

import pickle
import sys
import types
from unittest import mock

import cv2
import numpy as np

OLD_EXIFREAD = {name: types.ModuleType(name) for name in ("exifread", "exifread.classes", "exifread.utils")}


class IfdTag:
    __module__ = "exifread.classes"

    def __init__(self, value):
        self.values = [value]


class Ratio:
    __module__ = "exifread.utils"

    def __init__(self, *args):
        self.args = args

    def __reduce__(self):
        return Ratio, self.args


OLD_EXIFREAD["exifread.classes"].IfdTag = IfdTag
OLD_EXIFREAD["exifread.utils"].Ratio = Ratio


def write_pickle(path, fields, protocol=4):
    with mock.patch.dict(sys.modules, OLD_EXIFREAD):
        path.write_bytes(pickle.dumps(fields, protocol))
    return path


def write_png(path, planes, dtype=np.uint16):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", np.round(planes).astype(dtype).transpose(1, 2, 0))[1])
    return path


def scene(seed, side=128):
    """Linear RGB (3, side, side), with detail at two scales."""
    rng = np.random.default_rng(seed)
    layers = [cv2.resize(rng.random((side // step, side // step, 3)), (side, side)) for step in (16, 4)]
    return (0.05 + 0.3 * layers[0] + 0.1 * layers[1].mean(2, keepdims=True)).transpose(2, 0, 1).astype("f4")


def frame_of(image):
    return np.stack([cv2.resize(image[colour], None, fx=1 / 8, fy=1 / 8) for colour in (0, 1, 1, 2)])


def challenge_set(root, count=3, side=128, frames=2):
    """Also `pred/` beside it, where image i is off by (i + 1) / 128."""
    for index in range(count):
        name, truth = f"{index:04d}", np.round(scene(index, side) * 2**14)
        write_png(root / "gt" / name / "im_rgb.png", truth)
        write_png(root.with_name("pred") / f"{name}.png", truth + 128 * (index + 1))
        for number in range(frames):
            write_png(root / "bursts" / name / f"im_raw_{number:02d}.png", frame_of(truth))
    return root


def exif(group, time, f_number, iso):
    values = {"ExposureTime": Ratio(time), "FNumber": Ratio(f_number), "ISOSpeedRatings": iso}
    return {f"{group} {tag}": IfdTag(value) for tag, value in values.items()}


def burstsr_burst(folder, seen, truth=None, frames=2):
    """The phone sees `seen` over a black of 64, and the DSLR `truth`, with half the light."""
    for number in range(frames):
        png = write_png(folder / f"samsung_{number:02d}" / "im_raw.png", frame_of(seen) * 1023 + 64)
        fields = {"black_level": [64] * 4, "cam_wb": [2.0, 1.0, 1.0, 1.5], "color_matrix": np.eye(3, 4)}
        write_pickle(png.with_name("meta_info.pkl"), fields | {"exif_data": exif("Image", "1/100", "2", 50)})
    if truth is not None:
        black = np.array([500, 510, 530]).reshape(3, 1, 1)
        png = write_png(folder / "canon" / "im_raw.png", truth * 16383 / 2 + black)
        fields = {"black_level": [500, 510, 520, 530], "cam_wb": [2048.0, 1024.0, 1024.0, 1536.0]}
        fields |= {"rgb_xyz_matrix": np.eye(4, 3), "exif_data": exif("EXIF", "1/25", "16/2", 100)}
        write_pickle(png.with_name("meta_info.pkl"), fields)
    return folder
