"""Which processor runs a model, and in which precision."""

import logging
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import torch

from burstsr_cli.engine.errors import BurstsrError, UsageError
from burstsr_cli.engine.runtime.memory import free_memory
from burstsr_cli.engine.runtime.parallel import Item, Result, cores, thread_map

BASE_JOBS = 4  # at once on a CPU, which a job's check of its memory counts on; more run only if there is room
SPARE_SHARE = 0.5  # of the free memory, for those; the rest is for their results and for other programs
AHEAD = 8  # items for each job: one that takes this many times as long as the rest then idles no core
SAMPLES_A_THREAD = 20_000  # a fifth of a millisecond in a compiled loop; less is not worth handing over


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` takes CUDA (under torchrun, this process's own GPU), then Apple's MPS, then the CPU.

    A GPU counts only if it works. `auto` passes over one that does not, with a warning in the log.
    """
    name = str(name).lower()
    if name == "auto":
        gpus = (named_device(kind) for kind in ("cuda", "mps") if device_count(kind))
        return next(filter(works_or_warns, gpus), torch.device("cpu"))
    device = named_device(name)
    if device.type != "cpu" and (problem := gpu_problem(device)):
        raise BurstsrError(f"{device} does not work ({problem}); use --device cpu")
    return device


def device_count(kind: str) -> int:
    """Of CUDA devices, those that are plugged in: torch counts them without asking the driver."""
    if kind == "cuda":
        return torch.cuda.device_count()
    return int(kind == "cpu" or torch.backends.mps.is_available())


def named_device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (index or "0").isdecimal():
        raise UsageError(f"unknown device '{name}': use auto, cpu, cuda, cuda:N or mps")
    if int(index or 0) >= (count := device_count(kind)):
        raise UsageError(f"device '{name}' is not available on this machine")
    if kind == "cuda":
        return torch.device(kind, int(index or int(os.environ.get("LOCAL_RANK", 0)) % count))
    return torch.device(kind)


@cache
def gpu_problem(device: torch.device) -> str | None:
    """Why the GPU cannot run a tiny convolution: a driver or a card too old for this torch, or no memory."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own run to many lines
            ones = torch.ones(1, 1, 3, 3, device=device)
            total = torch.nn.functional.conv2d(ones, ones).item()
    except Exception as error:  # torch has many kinds, and not all are RuntimeError
        return re.split(r"\.\s|\n", str(error).strip())[0] or type(error).__name__
    return None if total == 9 else "it computes wrong sums"


@cache
def works_or_warns(device: torch.device) -> bool:
    if problem := gpu_problem(device):
        logging.getLogger("burstsr").warning(f"{device} does not work ({problem}), so the CPU is used")
    return not problem


def forced_precision() -> str:
    """What `BURSTSR_PRECISION` names, or "" if the device decides."""
    forced = os.environ.get("BURSTSR_PRECISION", "").lower()
    if forced not in ("", "float32", "bfloat16", "int8"):
        raise UsageError(f"BURSTSR_PRECISION is '{forced}'; set it to float32, bfloat16 or int8, or unset it")
    return forced


def has_int8_instructions() -> bool:
    abilities = torch.cpu.get_capabilities()
    return bool(abilities.get("avx512_vnni") or abilities.get("avx_vnni"))


def int8_is_fast(device: torch.device) -> bool:
    """On a CPU with VNNI, unless it has AMX, whose bfloat16 serves every layer. Or as forced."""
    if device.type != "cpu":
        return False
    if forced := forced_precision():
        return forced == "int8"
    return has_int8_instructions() and not torch.cpu.get_capabilities().get("amx_bf16")


def bfloat16_is_fast(device: torch.device) -> bool:
    """Only with instructions for it: emulated bfloat16 is several times slower than float32.

    `BURSTSR_PRECISION` decides instead, if it is set.
    """
    if forced := forced_precision():
        return forced == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    abilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(abilities.get("amx_bf16") or abilities.get("avx512_bf16"))


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=bfloat16_is_fast(device))


def process_rank() -> tuple[int, int]:
    """This process's number and the count of processes: (0, 1) unless under torchrun."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def own_share(items: Sequence[Item]) -> Sequence[Item]:
    rank, processes = process_rank()
    return items[rank::processes]


def working_memory(device: torch.device) -> int:
    """Bytes that one of `compute_map`'s items may use on a GPU, or that suit a CPU's caches."""
    if device.type == "cuda":
        return min(torch.cuda.get_device_properties(device).total_memory // 4, 6 * 10**9)
    return 10**9 if device.type == "mps" else 330 * 10**6


@cache
def spare_threads(_process: int) -> ThreadPoolExecutor:
    """Kept, since starting a thread can take longer than its part. A forked process needs its own."""
    return ThreadPoolExecutor(cores())


def in_parts(work: Callable[[int, int], object], count: int, samples: int) -> None:
    """`work(first, last)` on even parts of `range(count)`, on as many threads as torch may use here.

    `samples` is the size of all the work, which says how many threads are worth starting.
    """
    parts = min(torch.get_num_threads(), count, samples // SAMPLES_A_THREAD)
    if parts <= 1:
        work(0, count)
    else:
        own, *others = pairwise(count * n // parts for n in range(parts + 1))
        running = [spare_threads(os.getpid()).submit(work, *part) for part in others]
        work(*own)
        for part in running:
            part.result()


def jobs_that_fit(wanted: int, bytes_each: float | None) -> int:
    """How many of `wanted` jobs may run at once on the CPU. With `bytes_each` unknown, only a few."""
    if wanted <= BASE_JOBS or bytes_each is None:
        return min(wanted, BASE_JOBS)
    return min(wanted, max(BASE_JOBS, int(SPARE_SHARE * free_memory() / bytes_each)))


def cpu_jobs(threads: int, items: int, bytes_each: float | None) -> int:
    """Where memory allows too few for a thread each, a count that shares the threads out evenly is better."""
    wanted = min(threads, items)
    if (jobs := jobs_that_fit(wanted, bytes_each)) == wanted:
        return jobs
    fewer = threads // math.ceil(threads / jobs)
    return max(jobs, fewer, key=lambda count: threads // count * count)


def compute_map(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    device: torch.device,
    bytes_each: float | None = None,
) -> Iterator[Result]:
    """`work` on each item in turn, without gradients.

    On a CPU the cores are dealt out among as many items as fit in memory at `bytes_each`, which beats
    splitting every small operation.

    A GPU gets two, so that one is prepared while the other runs; MPS cannot be used from several threads.
    """
    threads = torch.get_num_threads()
    if device.type == "cpu":
        jobs = cpu_jobs(threads, len(items), bytes_each)
    else:
        jobs = min(2 if device.type == "cuda" else 1, len(items))

    def run(item: Item) -> Result:
        if jobs > 1:
            torch.get_num_threads()  # makes torch set this thread up now, and not over our count later
            torch.set_num_threads(max(1, threads // jobs))
        with torch.inference_mode():
            return work(item)

    try:
        yield from thread_map(run, items, jobs, AHEAD) if jobs > 1 else map(run, items)
    finally:
        torch.set_num_threads(threads)
