"""A camera's colours, as LibRaw knows them."""

import numpy as np
import rawpy

from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ, Colour, camera_to_srgb

MIN_DETERMINANT = 1e-3  # LibRaw leaves a matrix that it does not have at zero
PULL_TO_IDENTITY = 0.01  # decides the fit where the scene does not, as in a grey one


def from_srgb_matrix(raw: rawpy.RawPy, to_srgb: np.ndarray) -> np.ndarray:
    """XYZ to camera RGB, given the matrix from daylight-balanced camera RGB to linear sRGB."""
    daylight = np.array(raw.daylight_whitebalance[:3])
    return np.linalg.inv(SRGB_TO_XYZ @ to_srgb * (daylight if daylight.all() else 1))


def stated_matrix(raw: rawpy.RawPy) -> np.ndarray | None:
    """XYZ to camera RGB, from the file's own matrix or else from LibRaw's table of cameras."""
    own, table = raw.color_matrix[:, :3].astype(float), raw.rgb_xyz_matrix[:3].astype(float)
    if abs(np.linalg.det(own)) > MIN_DETERMINANT:
        return from_srgb_matrix(raw, own)
    return table if abs(np.linalg.det(table)) > MIN_DETERMINANT else None


def fitted_matrix(raw: rawpy.RawPy) -> np.ndarray:
    """XYZ to camera RGB, fitted to what LibRaw develops: for some old cameras its matrix is hidden."""

    def developed(space: rawpy.ColorSpace) -> np.ndarray:
        image = raw.postprocess(
            output_color=space, half_size=True, gamma=(1, 1), no_auto_bright=True, output_bps=16
        )
        return image[::4, ::4].reshape(-1, 3) / np.iinfo(np.uint16).max

    camera, srgb = developed(rawpy.ColorSpace.raw), developed(rawpy.ColorSpace.sRGB)
    unclipped = ((srgb > 0) & (srgb < 1)).all(1)
    pull = PULL_TO_IDENTITY * np.eye(3)
    fit = np.linalg.lstsq(np.vstack([camera[unclipped], pull]), np.vstack([srgb[unclipped], pull]))[0]
    return from_srgb_matrix(raw, fit.T)


def camera_colour(as_shot: np.ndarray, xyz_to_camera: np.ndarray) -> Colour:
    """The `as_shot` white-balance gains (daylight where there are none), with the camera's matrix."""
    usable = np.isfinite(as_shot).all() and as_shot.min() > 0
    daylight = (xyz_to_camera @ SRGB_TO_XYZ).sum(1)
    gains = as_shot if usable else 1 / daylight
    return Colour(gains / gains[1], camera_to_srgb(xyz_to_camera), daylight)
