"""What a call takes as its `model`: a name, a path, or a torch module. Nothing here imports torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Module(Protocol):
    """A `torch.nn.Module`."""

    def modules(self) -> Iterator[Any]: ...

    def eval(self) -> Any: ...


Model = str | Path | Module | None


@contextmanager
def evaluating(model: Model) -> Iterator[Any]:
    """A module runs in eval mode, where it lies, and afterwards each of its layers is as it was."""
    modes = [(layer, layer.training) for layer in model.modules()] if isinstance(model, Module) else []
    try:
        yield model.eval() if isinstance(model, Module) else model
    finally:
        for layer, training in modes:
            layer.training = training
