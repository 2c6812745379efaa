"""Repeating patterns, on which a motion search can lock on to the wrong period."""

import cv2
import numpy as np

KINDS = ("stripes", "grid", "checks", "facade", "bricks")


def draw_pattern(seed, size=432):
    """An 8-bit sRGB pattern with a period of 8 to 48 px. A third are seen in perspective."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[: 2 * size, : 2 * size].astype(np.float32) / 2 - size / 2
    angle = rng.choice([0, rng.normal(0, 0.05), rng.uniform(0, np.pi)])
    depth = 1 + rng.choice([0, 0, 1]) * (rng.normal(0, 4e-4) * x + rng.normal(0, 4e-4) * y)
    period = np.exp(rng.uniform(np.log(8), np.log(48)))
    u = (x * np.cos(angle) + y * np.sin(angle)) / depth / period
    v = (y * np.cos(angle) - x * np.sin(angle)) / depth / period / rng.uniform(1, 1.5)
    duty, kind = rng.uniform(0.2, 0.5), KINDS[seed % len(KINDS)]
    if kind == "bricks":
        v = v + np.floor(u) / 2
    lines = u % 1 < duty, v % 1 < duty
    ink = {"stripes": lines[0], "checks": (u % 1 < 0.5) ^ (v % 1 < 0.5)}.get(kind, lines[0] | lines[1])
    light, dark = (
        rng.uniform(0.55, 0.95) + rng.normal(0, 0.05, 3),
        rng.uniform(0.1, 0.35) + rng.normal(0, 0.04, 3),
    )
    each = rng.uniform(0.7, 1.3, (64, 64))[np.floor(u).astype(int) % 64, np.floor(v).astype(int) % 64]
    image = np.where(ink[..., None], light, dark * (each[..., None] if kind in ("facade", "bricks") else 1))
    image = cv2.resize(image.astype(np.float32), (size, size), interpolation=cv2.INTER_AREA)
    return (image.clip(0, 1) * 255).astype(np.uint8)
