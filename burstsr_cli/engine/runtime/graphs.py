"""Work replayed as one CUDA graph, where launching its many small kernels would be most of its time."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


class Replayed(Generic[Result]):
    """Runs `work` as it is for the first `warm_up` calls, on `stream`, then captures it and replays that.

    Warming up lets cuDNN, cuFFT and the compiler plan, which they cannot do in mid-capture. Every call reads
    the same buffers, so inputs must keep their shapes, and each replay overwrites the result of the last.
    """

    def __init__(self, work: Callable[[Sequence[Tensor]], Result], stream: torch.cuda.Stream, warm_up: int):
        self.work, self.stream, self.warm_up = work, stream, warm_up
        self.graph = torch.cuda.CUDAGraph()
        self.calls = 0

    def __call__(self, inputs: Sequence[Tensor]) -> Result:
        if not self.calls:
            self.buffers = tuple(map(torch.empty_like, inputs))
        for buffer, given in zip(self.buffers, inputs):
            buffer.copy_(given)
        self.calls += 1
        if self.calls <= self.warm_up:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                result = self.work(self.buffers)
            torch.cuda.synchronize()
            return result
        if self.calls == self.warm_up + 1:
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.result = self.work(self.buffers)
        self.graph.replay()
        return self.result
