"""High dynamic range (PQ and HLG, ITU-R BT.2100) as an ordinary sRGB picture."""

import cv2
import numpy as np

from burstsr_cli.engine.formats.pictures.profiles import TABLE_SIZE, profile_by_codes
from burstsr_cli.engine.formats.pictures.srgb import linear_to_srgb

PQ, HLG = 16, 18  # their code points in ITU-T H.273
HDR_CURVES = {PQ: "PQ", HLG: "HLG"}
PAPER_WHITE = 203  # cd/m2, where ITU-R BT.2408 puts a white card
HLG_PEAK, HLG_GAMMA = 1000, 1.2  # BT.2100's reference display
LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
SHOULDER = 0.5  # tones up to this share of paper white keep their light; all above is rolled off
ROWS_AT_ONCE = 128


def pq_to_light(signal: np.ndarray) -> np.ndarray:
    """In cd/m2."""
    root = signal ** (32 / 2523)
    return 10000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)


def hlg_to_scene(signal: np.ndarray) -> np.ndarray:
    """The scene's light, from 0 to 1."""
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)


def tone_map(pixels: np.ndarray, primaries: int, transfer: int) -> np.ndarray:
    """(H, W, 3) uint16 in one of `HDR_CURVES` -> uint16 sRGB. The curve is fixed, so frames stay alike."""
    levels = np.linspace(0, 1, TABLE_SIZE)
    decode = (pq_to_light(levels) if transfer == PQ else hlg_to_scene(levels)).astype(np.float32)
    encode = np.rint(65535 * linear_to_srgb(levels)).astype(np.uint16)
    to_srgb = profile_by_codes(primaries, 0).to_srgb / PAPER_WHITE
    result = np.empty_like(pixels)
    for top in range(0, len(pixels), ROWS_AT_ONCE):
        light = decode[pixels[top : top + ROWS_AT_ONCE]]
        if transfer == HLG:
            light *= HLG_PEAK * cv2.transform(light, LUMINANCE)[..., None] ** (HLG_GAMMA - 1)
        light = cv2.transform(light, to_srgb).clip(min=0)
        over = (light - SHOULDER).clip(min=0)
        rolled = light.clip(max=SHOULDER) + over / (1 + over / (1 - SHOULDER))
        result[top : top + ROWS_AT_ONCE] = encode[(65535 * rolled + 0.5).astype(np.uint16)]
    return result
