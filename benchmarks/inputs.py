"""What the benchmarks run on: scikit-image's photos for speed, and other people's test data for quality."""

import os
from pathlib import Path

import cv2
from skimage import data

PHOTO_SIDE = 512


class OthersData:
    """`DATA / "kodak-bursts"` is that data set's path. If it is not there, the benchmark says so and ends."""

    folder = Path(os.environ.get("BURSTSR_TEST_DATA", Path(__file__).parents[2] / "shared/data"))

    def __truediv__(self, name):
        if not (path := self.folder / name).exists():
            raise SystemExit(
                f"This benchmark needs '{name}', which is other people's data and not in the repository.\n"
                f"Put it in {self.folder}, or set BURSTSR_TEST_DATA to the folder that holds it."
            )
        return path


DATA = OthersData()


def photos():
    """Five 8-bit sRGB photos, `PHOTO_SIDE` pixels square."""
    shipped = data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.stereo_motorcycle()[0]
    return [cv2.resize(photo[:, : len(photo)], (PHOTO_SIDE,) * 2) for photo in shipped]


def photo_folder(parent):
    """`photos()` as JPEG files."""
    folder = Path(parent, "photos")
    folder.mkdir(exist_ok=True)
    for index, photo in enumerate(photos()):
        cv2.imwrite(str(folder / f"{index}.jpg"), photo[..., ::-1])
    return folder
