"""What the timings are measured against. Each benchmark reports ratios taken within one run.

There are two yardsticks, and anyone with the repository has both: the burst network's convolutions alone,
and an earlier commit. That is release 0.1.0, unless BURSTSR_EARLIER names another.
"""

import atexit
import compileall
import functools
import io
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
EARLIER = os.environ.get("BURSTSR_EARLIER", "fa0a605")

# Run by the earlier commit, on a pickled call. Only the library's public names are the same in both.
TIME_A_CALL = """
import pickle, statistics, sys, timeit
from burstsr_cli import engine
name, args, options, repeats = pickle.load(sys.stdin.buffer)
call = getattr(engine, name)
times = timeit.repeat(lambda: call(*args, **options), number=1, repeat=1 + repeats)
print(statistics.median(times[1:]))
"""


class Failed(SystemExit):
    """A timed program failed. For the earlier commit, that may just mean that it lacks the feature."""


def seconds(work, repeats=3, warm=True):
    """Median wall time of `work()`."""
    if warm:
        work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


@functools.cache
def earlier_code():
    """A temporary folder with the package as it was at `EARLIER`."""
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", "--format=zip", EARLIER, "burstsr_cli"], capture_output=True
    )
    if archive.returncode:
        sys.exit(
            f"This benchmark is timed against commit {EARLIER}, which git cannot find here. "
            "Fetch the full history, or name another commit in BURSTSR_EARLIER."
        )
    folder = Path(tempfile.mkdtemp(prefix="burstsr-earlier-"))
    atexit.register(shutil.rmtree, folder)
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    compileall.compile_dir(folder, quiet=1)  # or its first command would pay for that
    return folder


def python(code, *args):
    """The arguments of `Popen` for a Python that imports the package from the folder `code`."""
    return {"args": [sys.executable, "-P", *map(str, args)], "env": os.environ | {"PYTHONPATH": str(code)}}


def command(*args, code=ROOT):
    """Run `burstsr` as a user would: wall seconds, and peak memory in GiB."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(**python(code, "-m", "burstsr_cli", *args), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        raise Failed(f"burstsr {args[0]} failed, in {code}")
    return time.perf_counter() - began, peak / 2**30


def earlier_command(folder, *args):
    """`command` at the earlier commit. What it adds to `folder` is removed, so the same job can follow."""
    before = set(Path(folder).rglob("*"))
    try:
        return command(*args, code=earlier_code())
    finally:
        for path in sorted(set(Path(folder).rglob("*")) - before, reverse=True):
            path.rmdir() if path.is_dir() else path.unlink()


def earlier_seconds(call, repeats=3):
    """`seconds` at the earlier commit, for a `functools.partial` of one of the library's calls."""
    job = pickle.dumps((call.func.__name__, call.args, call.keywords, repeats))
    done = subprocess.run(**python(earlier_code(), "-c", TIME_A_CALL), input=job, stdout=subprocess.PIPE)
    if done.returncode:
        raise Failed(f"{call.func.__name__}() failed at {EARLIER}")
    return float(done.stdout)


def convolution_seconds(frames, side, scale):
    """The burst network's convolutions alone, for mosaics of `side` x `side` pixels.

    They run as torch's plain layers, in this processor's faster precision.
    """
    import torch

    from burstsr_cli.engine.burst.model.network import BurstNet
    from burstsr_cli.engine.runtime.devices import bfloat16_is_fast

    precision = torch.bfloat16 if bfloat16_is_fast(torch.device("cpu")) else torch.float32
    form = {"dtype": precision, "memory_format": torch.channels_last}
    calls = []
    for name, layer in BurstNet(scale, 0).to(**form).named_modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            part = name.split(".")[2]
            if part == "trust":  # on each frame's planes
                count, size = frames, side // 2
            else:  # on the result, at an eighth or a quarter of its size
                count, size = 1, scale * side // (8 if part in ("middle", "up") else 4)
            calls.append((layer, torch.rand(count, layer.in_channels, size, size).to(**form)))
    with torch.inference_mode():
        return seconds(lambda: [layer(given).shape for layer, given in calls])
