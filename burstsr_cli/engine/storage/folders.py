"""Where the user's config, data sets, checkpoints, cache and the ledger of outputs live."""

import os
from pathlib import Path
from typing import Literal

from platformdirs import PlatformDirs


def user_folder(kind: Literal["config", "data", "checkpoints", "cache", "state"]) -> Path:
    """The folder may not exist yet. `BURSTSR_HOME` moves them all."""
    if home := os.environ.get("BURSTSR_HOME"):
        return Path(home).expanduser() / kind
    system = PlatformDirs("burstsr", appauthor=False)
    if kind == "config":
        return system.user_config_path
    if kind == "state":
        return system.user_state_path / kind
    return system.user_cache_path if kind == "cache" else system.user_data_path / kind
