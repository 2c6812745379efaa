"""The config as flat keys, such as `datasets.zurich` and `checkpoints.wb`."""

import os
from pathlib import Path
from typing import get_args

from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.storage.settings import (
    Role,
    config_path,
    configured_path,
    load_settings,
    save_settings,
)
from burstsr_cli.engine.storage.spellings import own_name


def split_key(key: str) -> tuple[str, str]:
    section, _, name = key.partition(".")
    if section == "datasets" and name:
        return section, name
    if section == "checkpoints" and own_name(name) in get_args(Role):
        return section, own_name(name)
    raise UsageError(f"unknown key '{key}': use datasets.NAME, or checkpoints.{'|'.join(get_args(Role))}")


def all_values() -> dict[str, str]:
    sections = load_settings().model_dump(exclude={"version"})
    return {f"{section}.{name}": value for section in sections for name, value in sections[section].items()}


def value_of(key: str) -> str | None:
    section, name = split_key(key)
    return getattr(load_settings(), section).get(name)


def existing_path(key: str) -> Path | None:
    """What the key points to, if it is set and still there."""
    value = value_of(key)
    return configured_path(value) if value and configured_path(value).exists() else None


def stored_form(key: str, typed: str) -> str:
    """Paths become absolute, to hold from any folder. A bundled model's or a run's name stays a name."""
    if not typed.strip():
        raise UsageError(f"the value is empty; `burstsr config unset {key}` removes the key")
    path = Path(typed).expanduser()
    is_name = split_key(key)[0] == "checkpoints" and typed == path.stem and not path.exists()
    return typed if is_name else os.path.abspath(path)  # noqa: PTH100 (folds `..`, and keeps links)


def store(key: str, value: str | None) -> None:
    """Set a key, or with None remove it. Runs that do this at the same time take turns."""
    from filelock import FileLock  # slow to import, and showing the config does not need it

    section, name = split_key(key)
    with FileLock(config_path().with_name(".lock")):
        settings = load_settings()
        values = getattr(settings, section)
        if value is not None:
            values[name] = value
        elif values.pop(name, None) is None:
            raise UsageError(f"'{key}' is not set")
        save_settings(settings)
