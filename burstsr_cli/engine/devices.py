"""Which processor runs a model, and in which precision."""

import os

import torch

from burstsr_cli.engine.errors import UsageError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` takes CUDA (under torchrun, this process's own GPU), then Apple's MPS, then the CPU."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    name = str(name).lower()
    if name == "auto":
        name = next(kind for kind, count in counts.items() if count)
    kind, _, index = name.partition(":")
    if kind not in counts or not (index or "0").isdecimal():
        raise UsageError(f"unknown device '{name}': use auto, cpu, cuda, cuda:N or mps")
    if int(index or 0) >= counts[kind]:
        raise UsageError(f"device '{name}' is not available on this machine")
    if kind == "cuda":
        return torch.device(kind, int(index or int(os.environ.get("LOCAL_RANK", 0)) % counts[kind]))
    return torch.device(kind)


def bfloat16_is_fast(device: torch.device) -> bool:
    """Only with instructions for it: emulated bfloat16 is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    abilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(abilities.get("amx_bf16") or abilities.get("avx512_bf16"))


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=bfloat16_is_fast(device))


def process_rank() -> tuple[int, int]:
    """This process's number and the count of processes: (0, 1) unless under torchrun."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
