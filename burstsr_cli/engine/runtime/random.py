"""Random numbers for a batch, all from one explicit generator, on that generator's device."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def seeded(*keys: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator whose stream follows from `keys` alone, and is unrelated to that of any other keys."""
    return torch.Generator(device).manual_seed(
        int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0])
    )


@dataclass(frozen=True)
class Dice:
    """Every draw has the shape (count, *shape)."""

    generator: torch.Generator
    count: int

    @property
    def device(self) -> torch.device:
        return self.generator.device

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(
            self.count, *shape, generator=self.generator, device=self.device
        )

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.count, *shape, generator=self.generator, device=self.device)

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability
