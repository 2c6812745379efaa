"""The processes of one run under torchrun. Without torchrun there is one, and these do nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from burstsr_cli.engine.runtime.devices import process_rank


def is_shared() -> bool:
    return process_rank()[1] > 1


def is_writer() -> bool:
    return process_rank()[0] == 0


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not is_shared() or dist.is_initialized():
        yield
        return
    # With NCCL's error handling on, a CUDA graph cannot hold the all-reduce.
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0")
    dist.init_process_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def wait_for_all() -> None:
    if is_shared():
        dist.barrier()


def mean_over_processes(values: Tensor) -> Tensor:
    """The same result in every process, so that all of them take the same decisions from it."""
    if is_shared():
        dist.all_reduce(values)
    return values / process_rank()[1]
