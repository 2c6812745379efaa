"""The library under the commands: one call per task, on numpy arrays or torch tensors.

It knows nothing of the terminal, and reports through a `Reporter`. Each name is imported on first use, so
that a task which needs no torch does not wait for it. Type checkers read `__init__.pyi` instead.
"""

import importlib
from typing import Any

_HOMES = {
    "library.bursts": ["merge", "synthesise"],
    "library.pictures": ["develop", "score"],
    "library.white_balance": ["balance"],
    "library.depth_maps": ["denoise", "depth_changes"],
    "library.calibration": [
        "crop",
        "measure",
        "pitch_measure",
        "roll_measure",
        "hfov_measure",
        "distortion_measure",
    ],
    "burst.synthesis.single": ["SyntheticBursts"],
    "burst.scoring.protocols": ["UndefinedScore"],
    "burst.datasets": ["BurstDataset"],
    "formats.camera.pipeline": ["Colour"],
    "calib.camera": ["Camera"],
    "errors": ["BurstsrError", "FileError", "UsageError"],
    "reporting": ["Reporter"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
