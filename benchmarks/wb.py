"""White balance: `speed` against decoding a 12 MP RAW, and `accuracy` on cameras the model never saw.

Developed pictures have a benchmark of their own, wb_developed.py.

python benchmarks/wb.py speed
python benchmarks/wb.py accuracy [MODEL]
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from inputs import DATA, photos
from yardsticks import seconds

from burstsr_cli.engine.colour.angles import angular_error, error_statistics
from burstsr_cli.engine.colour.balancing import balance
from burstsr_cli.engine.colour.batch import Settings, balance_files
from burstsr_cli.engine.colour.methods import METHODS, Method
from burstsr_cli.engine.formats.camera.dng import colour_tags, write_mosaic_dng
from burstsr_cli.engine.formats.datasets.illuminant_sets import read_labels
from burstsr_cli.engine.formats.linear import read_photo

XYZ_TO_CAMERA = np.array([[0.6596, -0.2079, -0.0562], [-0.4782, 1.3016, 0.1933], [-0.097, 0.1581, 0.5181]])


def scene(width, height):
    random = np.random.default_rng(0)
    colours = (random.random((48, 64, 3)) ** 2 * (0.4, 0.8, 0.5)).astype(np.float32)
    return cv2.resize(colours, (width, height))


def write_raw(path, width, height):
    image = scene(width, height)
    mosaic = np.random.default_rng(0).integers(248, 264, (height, width), np.uint16)
    for row, column in np.ndindex(2, 2):
        mosaic[row::2, column::2] += (3800 * image[row::2, column::2, row + column]).astype(np.uint16)
    with path.open("wb") as file:
        write_mosaic_dng(file, mosaic, 256, 4095, colour_tags(XYZ_TO_CAMERA, np.ones(3)))
    return path


def cases(folder):
    sizes = {"2.4 MP": (1800, 1350), "24 MP": (5700, 4270)}
    for text, size in sizes.items():
        raw = write_raw(folder / f"wb-{size[0]}.dng", *size)
        yield "wb, RAW", text, ["wb", raw, "--out", folder / "balanced", "--overwrite"]
    for text, size in sizes.items():
        jpeg = folder / f"wb-{size[0]}.jpg"
        cv2.imwrite(
            str(jpeg), cv2.resize(photos()[0][..., ::-1] * np.float32([0.6, 0.8, 1]), size).astype(np.uint8)
        )
        yield "wb, JPEG", text, ["wb", jpeg, "--out", folder / "balanced", "--overwrite"]
    for text, size in sizes.items():
        yield "balance()", text, partial(balance, scene(*size))


def speed():
    with tempfile.TemporaryDirectory() as scratch:
        raws = [write_raw(Path(scratch) / f"{index}.dng", 4000, 3000) for index in range(6)]
        decode, photo = seconds(lambda: read_photo(raws[0])), read_photo(raws[0])
        print(f"decoding a 12 MP RAW: {decode * 1e3:.0f} ms")
        for name in METHODS:
            cost = seconds(partial(Method(name), photo.image, photo.white), 9)
            print(f"{name}: {cost * 1e3:.1f} ms, {cost / decode:.3f} of the decoding")
        wall, cpu = time.perf_counter(), time.process_time()
        balance_files(raws, Path(scratch) / "out", Method(), Settings())
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"a folder of {len(raws)}: {wall / len(raws):.2f} s a photo, {cpu / wall:.2f} cores busy")


def accuracy(model=None):
    methods = {name: Method(name, model if name == "learned" else None) for name in METHODS}
    groups, foretold = {}, []
    for label in read_labels(DATA / "illuminants"):
        if not label.camera.startswith("tau"):
            image, white = label.read()
            estimates = [run(image, white) for run in methods.values()]
            errors = [angular_error(estimate.illuminant, label.illuminant) for estimate in estimates]
            foretold.append((estimates[0].uncertainty or 0, errors[0]))
            body = {"8D5": "Canon1D", "IMG": "Canon5D"}.get(label.name[:3], label.name.split("_")[0])
            for group in (label.camera.split("-")[0], body):
                groups.setdefault(group, []).append(errors)
    print("mean degrees on 64 px thumbnails:", *METHODS, "learned/grey-world")
    for group, errors in groups.items():
        means = np.mean(errors, 0)
        print(f"{group:14} {len(errors):5}", *(f"{x:5.2f}" for x in (*means, means[0] / means[1])))
    for group in ("gehler", "nus"):
        figures = error_statistics(np.array(groups[group])[:, 0])
        print(group, *(f"{key} {value:.2f}" for key, value in figures.items()))
    for third in np.array_split(sorted(foretold), 3):
        print("a third of the photos: uncertainty {:.2f}, mean error {:.2f}".format(*third.mean(0)))


if __name__ == "__main__":
    {"speed": speed, "accuracy": accuracy}[sys.argv[1] if len(sys.argv) > 1 else "speed"](*sys.argv[2:])
