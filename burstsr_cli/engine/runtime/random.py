"""Random numbers for a batch, all from one explicit generator, on that generator's device."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

NORMAL_BLOCK = 16  # torch makes normal numbers in blocks of this many, and a part block in another way


def seeded(*keys: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator whose stream follows from `keys` alone, and is unrelated to that of any other keys."""
    return torch.Generator(device).manual_seed(
        int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0])
    )


def following_seed(seed: int, purpose: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(seed.to_bytes(8), digest_size=8, person=purpose).digest())


@dataclass(frozen=True)
class Dice:
    """Every draw has the shape (count, *shape), and a stream of its own.

    A draw's numbers depend on how many draws came before it, and not on how large those were. On the CPU, a
    longer draw begins with the shorter one. So where frames are a draw's first axis, a burst of 8 frames is
    the start of the burst of 14. Make a draw even where an option discards it, or else make it on a `fork`.
    """

    generator: torch.Generator
    count: int

    @property
    def device(self) -> torch.device:
        return self.generator.device

    def next_stream(self) -> torch.Generator:
        return self.generator.manual_seed(following_seed(self.generator.initial_seed(), b"draw"))

    def fork(self) -> "Dice":
        """Dice for a step whose number of draws varies. However many it makes, here it counts as one."""
        seed = following_seed(self.next_stream().initial_seed(), b"fork")
        return Dice(torch.Generator(self.device).manual_seed(seed), self.count)

    def aside(self) -> "Dice":
        """Dice for draws that only some options make. Unlike a `fork`, they count as none here."""
        seed = following_seed(self.generator.initial_seed(), b"aside")
        return Dice(torch.Generator(self.device).manual_seed(seed), self.count)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(
            self.count, *shape, generator=self.next_stream(), device=self.device
        )

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, *shape: int) -> Tensor:
        wanted = self.count * math.prod(shape)
        whole_blocks = wanted + -wanted % NORMAL_BLOCK
        values = torch.randn(whole_blocks, generator=self.next_stream(), device=self.device)
        return values[:wanted].view(self.count, *shape)

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability
