"""Writing a file whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from burstsr_cli.engine.errors import FileError


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A hidden file to write, which takes the name `path` only once it is complete."""
    partial = path.with_name(f".burstsr-{secrets.token_hex(6)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        if error.filename and Path(error.filename) not in (partial, *path.parents):
            raise  # about some other file, which the caller was reading
        raise FileError(path, f"cannot be written ({(error.strerror or str(error)).lower()})") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomic(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)
