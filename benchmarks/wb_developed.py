"""White balance on developed pictures that the model never trained on, as they are and under known casts.

python benchmarks/wb_developed.py [test|validation] [MODEL]
"""

import sys

import cv2
import numpy as np
import torch
from inputs import DATA, photos

from burstsr_cli.engine.colour.angles import angular_error
from burstsr_cli.engine.colour.correcting import corrected, developed_gains
from burstsr_cli.engine.colour.methods import Method
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ, develop
from burstsr_cli.engine.formats.datasets.burst_sets import require_bursts
from burstsr_cli.engine.formats.datasets.photos import find_photos
from burstsr_cli.engine.formats.images import read_rgb, to_float
from burstsr_cli.engine.formats.linear import developed_photo
from burstsr_cli.engine.formats.pictures.profiles import SRGB
from burstsr_cli.engine.formats.pictures.reading import Picture, to_integers
from burstsr_cli.engine.formats.pictures.srgb import linear_to_srgb
from burstsr_cli.engine.training.data.casts import TUNGSTEN, add_casts, trial_casts
from burstsr_cli.engine.training.recipe_files import load_recipe
from burstsr_cli.engine.training.tasks.wb_developed import split_photos

SIDE = 384  # px; the estimate does not depend on the size, and the casts are made faster
HALF_CORRECTED = np.array([1, 0.8, 0.5])  # what a camera's automatic balance leaves of tungsten: 15 degrees


def light_of(pixels):
    return to_float(developed_photo(Picture(pixels), SRGB).image)


def held_out(part):
    _, validation, test = split_photos(find_photos(DATA / "photos"), load_recipe("wb-developed"))
    return map(read_rgb, {"test": test, "validation": validation}[part])


def from_elsewhere():
    """Kodak's 24, developed from the truths of their bursts, and scikit-image's five."""
    for burst in require_bursts(DATA / "kodak-bursts"):
        yield develop(burst.read_truth().transpose(1, 2, 0), burst.colours(of_truth=True))
    yield from photos()


def under_casts(light, random):
    """By the cast's name: the picture in linear light, and the colour that grey has taken."""
    casts = trial_casts(random) | {"half-corrected tungsten": HALF_CORRECTED}
    for name, cast in casts.items():
        yield name, light * cast, cast
    pixels = torch.from_numpy(light).flatten(0, 1).T[None]
    lit, grey = add_casts(pixels, TUNGSTEN[None], np.array([True]), random)
    lit = lit[0].T.reshape(light.shape).numpy()
    yield "tungsten in the camera", np.where(light.min(2, keepdims=True) < 0.98, lit, 1), grey[0]


def measure(method, pictures):
    """By cast, a row a picture: the error, the uncertainty, the change of luminance and of clipping."""
    rows, random = {}, np.random.default_rng(1)
    for pixels in pictures:
        light = light_of(cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA))
        for name, lit, cast in under_casts(light, random):
            before = to_integers(linear_to_srgb(lit.astype(np.float32)))
            estimate = method(light_of(before), developed=True)
            after = corrected(Picture(before), developed_gains(estimate.illuminant, 1, np.eye(3))).pixels
            dim, bright = (cv2.mean(light_of(image))[:3] @ SRGB_TO_XYZ[1] for image in (before, after))
            clipped = np.mean(after == 255) - np.mean(before == 255)
            error = angular_error(estimate.illuminant, cast)
            rows.setdefault(name, []).append((error, estimate.uncertainty, bright / dim - 1, clipped))
    return {name: np.array(found) for name, found in rows.items()}


def main(part="test", model=None):
    method = Method(model=model)
    for title, pictures in (f"{part} photos", held_out(part)), ("Kodak and scikit-image", from_elsewhere()):
        results = measure(method, pictures)
        print(f"{title} ({len(results['untouched'])}), degrees left:")
        for name, rows in results.items():
            errors, _, brighter, clipped = rows.T
            print(
                f"  {name:24} median {np.median(errors):5.2f}  mean {errors.mean():5.2f}",
                f" 95% {np.percentile(errors, 95):5.2f}  over 6: {np.sum(errors > 6):2}",
                f" luminance {np.median(np.abs(brighter)):.1%}  most newly clipped {clipped.max():.2%}",
            )
        together = np.vstack(list(results.values()))
        for third in np.array_split(together[together[:, 1].argsort()], 3):
            print("  a third of them: mean error {:.1f}, uncertainty {:.1f}".format(*third.mean(0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
