"""The user's config file: named data sets and default checkpoints."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, PlainSerializer

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.storage.atomic import write_atomic
from burstsr_cli.engine.storage.documents import Strict, encode_yaml, read_yaml, validate
from burstsr_cli.engine.storage.folders import user_folder
from burstsr_cli.engine.storage.spellings import own_name, stored_name

Role = Literal["challenge", "real", "handheld", "developed", "wb", "wb-developed", "depth", "pwcnet"]
StoredRole = Annotated[Role, BeforeValidator(own_name), PlainSerializer(stored_name)]


class Settings(Strict):
    version: Literal[1] = 1
    datasets: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    checkpoints: dict[StoredRole, str] = {}  # noqa: RUF012


def config_path() -> Path:
    return user_folder("config") / "config.yaml"


def load_settings() -> Settings:
    path = config_path()
    return validate(Settings, read_yaml(path), path) if path.exists() else Settings()


def save_settings(settings: Settings) -> None:
    write_atomic(config_path(), encode_yaml(settings.model_dump()))


def configured_path(value: str) -> Path:
    """A relative path in the config counts from the config's own folder."""
    return config_path().parent / os.path.expanduser(value)  # noqa: PTH111 (pathlib's raises for ~nobody)


def find_dataset(name: Path | str) -> Path:
    """An existing path as it is, or else the path that the config has under this name."""
    if Path(name).exists():
        return Path(name)
    value = load_settings().datasets.get(str(name))
    if value is None:
        raise FileError(name, "no such file or folder, and no data set of this name in the config")
    if not (path := configured_path(value)).exists():
        raise FileError(path, f"not found, though the config names it as '{name}'")
    return path
