"""Signs with lettering and hard-edged grids, drawn over photos: photos alone hold too few of either."""

import string
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

CHARACTERS = list(string.ascii_letters + string.digits + " " * 10)
SIGNS_A_PIXEL = 9 / 1024**2  # on average, on the canvas of twice the photo's size


@cache
def fonts() -> list[Path]:
    import matplotlib  # for the fonts that it ships

    found = Path(matplotlib.get_data_path(), "fonts", "ttf").glob("DejaVu*.ttf")
    return sorted(path for path in found if "Display" not in path.name)


def random_colour(rng: np.random.Generator) -> tuple[int, ...]:
    tint = rng.uniform(-1, 1, 3) * rng.choice((8, 25, 110))
    return tuple(np.clip(rng.uniform(0, 255) + tint, 0, 255).astype(int).tolist())


def random_sign(rng: np.random.Generator) -> Image.Image:
    width, height = rng.integers((120, 80), (600, 500)).tolist()
    sign = Image.new("RGBA", (width, height), random_colour(rng))
    pen, ink, pitch = ImageDraw.Draw(sign), random_colour(rng), int(rng.lognormal(3.5, 0.5)) + 10
    if rng.random() < 0.6:
        font = ImageFont.truetype(fonts()[rng.integers(len(fonts()))], pitch)
        for y in range(0, height, int(pitch * 1.25)):
            pen.text((4, y), "".join(rng.choice(CHARACTERS, 2 * width // pitch + 1)), ink, font)
    else:
        stroke = int(rng.integers(2, max(4, pitch // 3)))
        for x in range(0, width, pitch // 2 + stroke):
            pen.line((x, 0, x, height), ink, stroke)
        for y in range(0, height * rng.integers(2), pitch):
            pen.line((0, y, width, y), ink, stroke)
    angle = rng.normal(rng.choice((0, 90)), rng.choice((3, 30)))
    return sign.rotate(angle, Image.Resampling.BILINEAR, expand=True)


def add_signs(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`photo` is (H, W, 3) uint8. Drawn at twice the size and blurred, the signs look photographed."""
    canvas = Image.fromarray(cv2.resize(photo, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC))
    for _ in range(1 + rng.poisson(SIGNS_A_PIXEL * canvas.width * canvas.height)):
        sign, (x, y) = random_sign(rng), rng.integers(canvas.size).tolist()
        canvas.paste(sign, (x - sign.width // 2, y - sign.height // 2), sign)
    blurred = cv2.GaussianBlur(np.asarray(canvas), (0, 0), rng.uniform(0.5, 2))
    return cv2.resize(blurred, photo.shape[1::-1], interpolation=cv2.INTER_CUBIC)
