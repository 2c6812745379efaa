"""The cost of one crop from a 4k JPEG, files included, against the prototype's challenge merge.

Run: python benchmarks/calib.py
"""

import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
from yardsticks import DATA, command, prototype_seconds

from burstsr_cli.engine.calib.camera import Camera, random_camera
from burstsr_cli.engine.calib.perception import measure
from burstsr_cli.engine.calib.rendering import crop
from burstsr_cli.engine.formats.tables import encode_table


def panorama(width):
    """A real panorama, enlarged, with grain so that it costs as much to decode as a sharp one."""
    image = cv2.resize(cv2.imread(str(DATA / "panoramas/tears_of_steel_bridge_2k.jpg")), (width, width // 2))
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
        yield "crop()", f"{camera.width} x {camera.height} px", lambda camera=camera: crop(image, camera)
    for count in (5_000, 50_000):
        (folder / f"cameras-{count}").mkdir()
        yield "calib measure", f"{count:,} cameras", measure_command(folder / f"cameras-{count}", count)
    for count in (100_000, 1_000_000):
        points = np.random.default_rng(0).uniform(-21, 21, (2, count))
        yield "measure()", f"{count:,} points", lambda points=points: measure("roll", *points)


def main():
    merge = prototype_seconds()
    print(f"the prototype's merge: {merge * 1000:.0f} ms")
    with tempfile.TemporaryDirectory() as folder:
        for width, count in ((4096, 20), (8192, 6)):
            seconds, peak = command(*crops_command(Path(folder), count, width))
            each = seconds / (7 * count)
            print(
                f"{7 * count} crops from {width // 1024}k JPEGs, start included: {each * 1000:.0f} ms each,",
                end=" ",
            )
            print(f"{each / merge:.3f}x the merge (4k target 0.27x), {peak:.2f} GiB")


if __name__ == "__main__":
    main()
