"""A light's colour as photo editors give it: a temperature in kelvin, and a tint."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

KELVINS = 1e6 / np.linspace(1e6 / 1500, 1e6 / 15000, 6000)  # in even steps of colour, where the fit holds
TINT_PER_UV = 3000  # the scale of Adobe's DNG SDK, on which daylight is about +10
MAX_TINT = 150  # further from the glowing bodies than this, the CIE gives a light no temperature


class Temperature(NamedTuple):
    kelvin: int
    tint: int  # positive for a light that is greener than a glowing body's


def glowing_body(kelvin: np.ndarray) -> np.ndarray:
    """Its CIE 1960 (u, v), (..., 2), by the rational fit of Krystek (1985)."""
    u = Polynomial([0.860117757, 1.54118254e-4, 1.28641212e-7])(kelvin)
    u /= Polynomial([1, 8.42420235e-4, 7.08145163e-7])(kelvin)
    v = Polynomial([0.317398726, 4.22806245e-5, 4.20481691e-8])(kelvin)
    v /= Polynomial([1, -2.89741816e-5, 1.61456053e-7])(kelvin)
    return np.stack([u, v], -1)


LOCUS = glowing_body(KELVINS)


def temperature(xyz: np.ndarray) -> Temperature | None:
    """That of the nearest glowing body, to 10 K. None for a colour that is far from all of them."""
    x, y, z = xyz
    offsets = np.array([4 * x, 6 * y]) / (x + 15 * y + 3 * z) - LOCUS
    distances = np.hypot(*offsets.T)
    nearest = int(distances.argmin())
    tint = TINT_PER_UV * np.copysign(distances[nearest], offsets[nearest, 1])
    if nearest in (0, len(KELVINS) - 1) or not abs(tint) <= MAX_TINT:
        return None
    return Temperature(10 * round(KELVINS[nearest] / 10), round(tint))
