"""Hand-held bursts with known motion: shake, rolling shutter, parallax and a moving object."""

import cv2
import numpy as np

from burstsr_cli.engine.formats.pictures.srgb import srgb_to_linear

FRAMES = 14
LENS = 0.85  # blur, in pixels of the truth, which has twice the mosaic's size


def blob(rng, size, share):
    """A soft-edged mask with a few round parts that cover `share` of the picture."""
    field = cv2.resize(rng.normal(size=(4, 4)).astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    return cv2.GaussianBlur((field > np.quantile(field, 1 - share)).astype(np.float32), (0, 0), LENS)


def read_variance(shot_noise):
    """As it follows the shot noise in real sensors (Brooks et al. 2019)."""
    return float(np.exp(2.18 * np.log(shot_noise) + 1.2))


def handheld_scene(photo, seed, shot_noise, near=True, shake=0.02, frames=FRAMES):
    """From an 8-bit sRGB photo: mosaics (N, H, W), the truth (2H, 2W, 3), and true flows (2, N, 2, H, W).

    There are three layers. The background has a sloping depth, a `near` layer covers a quarter of it with
    up to 4 px of parallax, and a small object crosses both at 3 px a frame. The first flow is the
    standing scene's, which leaves the object to the reference frame; the second follows the object too.
    """
    rng = np.random.default_rng(seed)
    height, width = (side // 16 * 16 for side in photo.shape[:2])
    linear = (srgb_to_linear(photo[:height, :width] / 255) * [0.4, 0.8, 0.5]).astype(np.float32)
    layers = [linear, linear[::-1, ::-1].copy(), linear[::-1].copy()]
    masks = [
        np.ones((height, width), np.float32),
        near * blob(rng, (width, height), 0.25),
        blob(rng, (width, height), 0.04),
    ]
    truth = linear
    for layer, mask in zip(layers, masks):
        truth = truth + mask[..., None] * (layer - truth)
    layers = [cv2.GaussianBlur(layer, (0, 0), LENS) for layer in layers]

    y, x = np.mgrid[: height // 2, : width // 2].astype(np.float32)
    colour = (y % 2 + x % 2).astype(int)[..., None]
    points = x - width / 4 + 1j * (y - height / 4)
    depth = 0.5 * (1 + np.sin(5 * y / height + 3 * x / width))
    velocity = 3 * np.exp(2j * np.pi * rng.random())
    mosaics, flows = [], []
    for k in range(frames):
        shift, sway, skew = (complex(*rng.uniform(-1, 1, 2)) * (k > 0) for _ in range(3))
        turn = np.exp(0.01j * rng.uniform(-1, 1) * (k > 0)) - 1
        camera = shake * width / 2 * shift + turn * points + 0.003 * skew * points.imag
        mosaic, flow = np.zeros_like(x), [np.zeros_like(points)]
        for layer, mask, own in zip(layers, masks, (sway * depth, 4 * sway, k * velocity)):
            place = 2 * (x + 1j * y + camera + own) + 0.5 + 0.5j
            maps = place.real.astype(np.float32), place.imag.astype(np.float32)
            seen, cover = (
                cv2.remap(a, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT) for a in (layer, mask)
            )
            mosaic += cover * (np.take_along_axis(seen, colour, 2)[..., 0] - mosaic)
            flow.append(np.where(cover > 0.5, camera + own, flow[-1]))
        deviation = np.sqrt(shot_noise * mosaic + read_variance(shot_noise))
        mosaics.append((mosaic + deviation * rng.standard_normal(mosaic.shape, np.float32)).clip(max=1))
        flows.append([[part.real, part.imag] for part in flow[2:]])
    return np.array(mosaics, np.float32), truth, np.array(flows, np.float32).swapaxes(0, 1)
