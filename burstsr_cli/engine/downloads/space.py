"""Room on the disk, checked before it is needed."""

import shutil
from pathlib import Path

from burstsr_cli.engine.errors import FileError


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"


def check_space(folder: Path, needed: float) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        cause = f"not enough free space ({size_text(needed)} needed, {size_text(free)} free)"
        raise FileError(folder, f"{cause}; make room, or choose another disk with --out")
