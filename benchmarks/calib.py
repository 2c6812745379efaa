"""The cost of one crop from a 4k JPEG, files included, against the earlier commit.

Run: python benchmarks/calib.py
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from inputs import photos
from yardsticks import EARLIER, command, earlier_command

from burstsr_cli.engine.calib.camera import Camera, random_camera
from burstsr_cli.engine.calib.perception import measure
from burstsr_cli.engine.calib.rendering import crop
from burstsr_cli.engine.formats.tables import encode_table


def panorama(width):
    """Photos side by side, enlarged, with grain so that it costs as much to decode as a sharp one."""
    image = cv2.resize(np.hstack(photos()), (width, width // 2))
    return cv2.add(image, np.random.default_rng(0).integers(0, 12, image.shape, np.uint8))


def crops_command(folder, count, width=4096):
    panos = folder / f"panoramas-{count}-{width}"
    panos.mkdir()
    cv2.imwrite(str(panos / "0.jpg"), panorama(width))
    for index in range(1, count):
        shutil.copy(panos / "0.jpg", panos / f"{index}.jpg")
    return ["calib", "crops", "--panos", panos, "--out", f"{panos}-crops", "--overwrite"]


def measure_command(folder, count):
    header = ("name", "width", "height", "f_px", "pitch", "roll", "distortion")
    for seed, side in enumerate(("pred", "truth")):
        rng = np.random.default_rng(seed)
        cameras = [random_camera(rng) for _ in range(100)]
        rows = [
            [index, *(getattr(cameras[index % 100], key) for key in header[1:])] for index in range(count)
        ]
        (folder / f"{side}.csv").write_bytes(encode_table(header, rows))
    return ["calib", "measure", "--pred", folder / "pred.csv", "--truth", folder / "truth.csv"]


def cases(folder):
    for count in (2, 20):
        yield "calib crops", f"{7 * count} crops of {count} 4k JPEGs", crops_command(folder, count)
    image = panorama(4096)
    for side in (1024, 3238):
        camera = Camera(1365, 1024, 1137, 1, 0.1, 0.05, 0.4).resized(side)
        yield "crop()", f"{camera.width} x {camera.height} px", partial(crop, image, camera)
    for count in (5_000, 50_000):
        (folder / f"cameras-{count}").mkdir()
        yield "calib measure", f"{count:,} cameras", measure_command(folder / f"cameras-{count}", count)
    for count in (100_000, 1_000_000):
        points = np.random.default_rng(0).uniform(-21, 21, (2, count))
        yield "measure()", f"{count:,} points", partial(measure, "roll", *points)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for width, count in ((4096, 20), (8192, 6)):
            args = crops_command(Path(folder), count, width)
            (before, _), (taken, peak) = earlier_command(folder, *args), command(*args)
            print(
                f"{7 * count} crops from {width // 1024}k JPEGs, start included: "
                f"{1000 * taken / (7 * count):.0f} ms each, {taken / before:.2f}x {EARLIER}'s, {peak:.2f} GiB"
            )


if __name__ == "__main__":
    main()
