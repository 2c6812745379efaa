"""What int8 costs against float32, on scenes where rounding could show.

usage: precision.py
"""

import os

import cv2
import numpy as np
from hard_scenes import NEUTRAL, PHOTO, SHAKE, shoot, star_field
from skimage import data

from burstsr_cli.engine import merge, synthesise

INSIDE = np.s_[12:-12, 12:-12]


def report(name, frames, truth, counted=INSIDE, gamma=1 / 2.2, **options):
    scores = []
    for precision in ("float32", "int8"):
        os.environ["BURSTSR_PRECISION"] = precision
        image = merge(np.array(frames), reference=0, keep_fringes=True, device="cpu", **options)
        error = image.clip(1e-4) ** gamma - truth.clip(1e-4) ** gamma
        scores.append(f"{precision} {-10 * np.log10(np.mean(error[counted] ** 2)):.2f} dB")
    print(f"{name}:", ", ".join(scores))


def camera(name, scene, noise, counted=INSIDE):
    report(name, shoot([scene] * 8, SHAKE, *noise), scene * NEUTRAL, counted)


if __name__ == "__main__":
    night = 0.004 * PHOTO[100:292, 100:292]
    night[30:44, 30:44] = night[120:126, 150:156] = 1
    camera("shadows under lamps", night, (2e-5, 1e-4), cv2.dilate(night.max(2), np.ones((9, 9))) < 0.1)
    camera("sharp stars", (star_field(3, 0.7, 192)[0] + 0.002) * np.ones(3), (2e-4, 1e-3))
    camera("gradient", np.linspace(0.2, 0.24, 192)[:, None, None] * np.ones((192, 192, 3)), (1e-5, 1e-4))
    jpegs = synthesise(data.astronaut(), "developed", seed=6, size=192, frames=6, noise_level=1e-3)
    report("JPEG frames", jpegs.frames, jpegs.truth, gamma=1, kind="developed")
