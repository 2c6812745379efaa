"""How much memory a job may count on."""

from contextlib import suppress
from pathlib import Path

import psutil

from burstsr_cli.engine.runtime.heap import return_freed_memory


def free_memory() -> int:
    """Bytes that this process may still take, within a container's or `ulimit -v`'s limit if there is one."""
    return_freed_memory()
    process = psutil.Process()
    used, free = process.memory_info(), psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, limit - used.vms)
    return max(free, 0)
