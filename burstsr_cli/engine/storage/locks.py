"""Keeping two runs out of each other's way. A killed run leaves nothing that blocks the next."""

import os
import platform
import secrets
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.storage.fingerprints import digest
from burstsr_cli.engine.storage.ledger import Ledger

LOCK_NAME = ".burstsr.lock"
START_SLACK = 1  # seconds: a process's start is known only roughly


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Have `folder` alone, for files that only make sense together: a data set, or a training run."""
    import filelock  # it brings asyncio, which most commands can do without

    if folder.is_file():
        raise FileError(folder, "exists and is not a folder")
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = filelock.FileLock(folder / LOCK_NAME, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise FileError(folder, "another burstsr is writing there; wait, or choose another --out") from error
    except OSError as error:
        raise FileError(folder, f"cannot be written ({(error.strerror or str(error)).lower()})") from error
    try:
        yield
    finally:
        with suppress(OSError):  # on Windows the release removes it
            (folder / LOCK_NAME).unlink()
        lock.release()
        with suppress(OSError):  # a run that wrote nothing leaves nothing
            for path in created:
                path.rmdir()


def is_running(pid: int, since: float) -> bool:
    """Whether the process that had this number at the time `since` still runs."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.create_time() <= since + START_SLACK and process.status() != psutil.STATUS_ZOMBIE
    return False


class Claims:
    """The single files that one run is going to write. Other runs may fill the same folder meanwhile."""

    def __init__(self, ledger: Ledger):
        self.ledger, self.run = ledger, secrets.token_hex(8)
        weakref.finalize(self, ledger.run, "DELETE FROM claims WHERE run = ?", self.run)

    def take(self, target: Path) -> None:
        key, host, own_pid = digest(target.resolve()), platform.node(), os.getpid()
        claim = key, self.run, host, own_pid, time.time()
        self.ledger.run("INSERT OR IGNORE INTO claims VALUES (?, ?, ?, ?, ?)", *claim)
        others = "SELECT host, pid, since FROM claims WHERE path = ? AND run != ?"
        for other_host, pid, since in self.ledger.run(others, key, self.run):
            if other_host == host and pid != own_pid and is_running(pid, since):
                raise FileError(target, f"another burstsr (process {pid}) is writing it")
            self.ledger.run("REPLACE INTO claims VALUES (?, ?, ?, ?, ?)", *claim)
