"""One training step: loss, gradient, update. On CUDA it is compiled, and replayed as one graph."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from burstsr_cli.engine.runtime.graphs import Replayed
from burstsr_cli.engine.training.optimiser import Optimiser
from burstsr_cli.engine.training.processes import is_shared
from burstsr_cli.engine.training.task import Batch, Task

STEPS_BEFORE_CAPTURE = 11  # DistributedDataParallel rebuilds its buckets and times itself until then
OLDEST_FOR_TRITON = (7, 0)  # compute capability


class Objective(nn.Module):
    """A task's loss as a module, so that DistributedDataParallel sees all that it does with the model."""

    def __init__(self, task: Task, compiled: bool):
        super().__init__()
        self.model = task.model
        self.loss = torch.compile(task.loss, dynamic=False) if compiled else task.loss

    def forward(self, *batch: Tensor) -> Tensor:
        return self.loss(batch)


def take_step(
    objective: nn.Module, optimiser: Optimiser, at_once: int | None, tensors: Sequence[Tensor]
) -> Tensor:
    """`tensors` are those of the step's batches, one batch after another."""
    objective.zero_grad()
    losses, count = [], optimiser.recipe.accumulate
    size = len(tensors) // count
    for batch in (tensors[start : start + size] for start in range(0, len(tensors), size)):
        for part in zip(*(tensor.split(at_once) for tensor in batch)) if at_once else [batch]:
            loss = objective(*part) * (len(part[0]) / len(batch[0]) / count)
            loss.backward()
            losses.append(loss.detach())
    optimiser.step()
    return torch.stack(losses).sum()


def has_triton() -> bool:
    """Compiling needs Triton, which torch lacks on Windows, and which does not serve old GPUs."""
    return bool(find_spec("triton")) and torch.cuda.get_device_capability() >= OLDEST_FOR_TRITON


def make_step(task: Task, optimiser: Optimiser) -> Callable[[Batch], Tensor]:
    """A function that takes one step, on the tensors of `accumulate` batches, and returns the loss."""
    fast = task.setup.device.type == "cuda" and task.static and task.recipe.compile and has_triton()

    def build() -> Callable[[Sequence[Tensor]], Tensor]:
        objective: nn.Module = Objective(task, compiled=fast)
        if is_shared():
            objective = DistributedDataParallel(objective, find_unused_parameters=not task.static)
        return partial(take_step, objective, optimiser, task.examples_at_once)

    if not fast:
        return build()
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        return Replayed(build(), stream, STEPS_BEFORE_CAPTURE)
