"""What the timings are measured against. Each benchmark reports ratios taken within one run."""

import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

SHARED = Path(__file__).parents[2] / "shared"
DATA = SHARED / "data"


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


def command(*args):
    """Run `burstsr` as a user would: wall seconds, and peak memory in GiB."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "burstsr_cli", *map(str, args)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"burstsr {args[0]} failed")
    return time.perf_counter() - began, peak / 2**30


def prototype_seconds():
    """The prototype's merge of one 14 x 48 x 48 burst in memory, in this CPU's faster precision."""
    import torch
    from safetensors.torch import load_file

    from burstsr_cli.engine.runtime.devices import autocast

    sys.path.insert(0, str(SHARED / "prototype"))
    from motion import align, realign
    from network import BurstNet

    net = BurstNet(4, 0.0)
    net.load_state_dict(load_file(SHARED / "weights/challenge-x4.safetensors"))
    net = net.to(memory_format=torch.channels_last)
    burst = torch.rand(1, 1, 4, 48, 48) / 2 + 0.01 * torch.rand(1, 14, 4, 48, 48)

    @torch.inference_mode()
    def merge():
        positions = align(burst, 4, 0.0)
        with autocast(burst.device):
            net(burst, positions, torch.ones(1, 14, 1, 1, 1), realign)

    return seconds(merge, 5)
