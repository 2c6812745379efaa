"""What a task brings to the loop: a model, batches, a loss and a validation score."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from burstsr_cli.engine.burst.model.factories import Factory
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.storage.model_files import ModelFile
from burstsr_cli.engine.training.recipe import Recipe

Batch = tuple[Tensor, ...]


@dataclass(frozen=True)
class Setup:
    """What the loop has found for a task, from the recipe and the command line."""

    data: list[Path]  # each exists; there may be none
    device: torch.device
    folder: Path  # the run, for any further files that `validate` or `test` write
    reporter: Reporter = QUIET
    init: ModelFile | None = None  # `--init`, or the run being resumed; the loop loads it into `model`
    network: Factory | None = None  # the user's own, for burst tasks


class Task(ABC):
    """A subclass's `__init__(recipe, setup)` opens the data, and sets `model` and `architecture`.

    Every process builds its task after the same `torch.manual_seed`, and the loop moves the model.
    """

    kind: ClassVar[str]  # the task named in the model file: burst, wb or depth
    recipe_type: ClassVar[type[Recipe]]
    higher_is_better: ClassVar[bool]
    folds: ClassVar[int] = 0

    metric: str  # the validation score's name and unit
    model: nn.Module
    architecture: dict[str, Any]  # the keyword arguments that build `model` again
    purpose: str | None = None  # for the model file: the kind of frames that a burst model learns from
    # True if batches keep one shape and `loss` never waits for the device, as a CUDA graph demands.
    static = False
    # To save memory, where the loss is a mean over independent examples: the gradient is summed in parts.
    examples_at_once: int | None = None

    def __init__(self, recipe: Recipe, setup: Setup):
        self.recipe, self.setup = recipe, setup

    @abstractmethod
    def batch(self, step: int, generator: torch.Generator) -> Batch:
        """`recipe.batch` examples; the loop moves them to the device.

        `generator` is on the device, and seeded afresh for each step and process. Resuming is exact as long
        as the result depends on the arguments alone.
        """

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """One number to minimise, in the task's precision. Also called in eval mode, without gradients."""

    @abstractmethod
    def validate(self) -> float:
        """The score on data that is never trained on. Called in eval mode, without gradients."""

    def unused_keys(self) -> set[str]:
        """The recipe's keys that mean nothing for this run, with a dot for those within a section."""
        return set()

    def starts_trained(self) -> bool:
        """Whether this is fine-tuning, so that the first weights may also be the best."""
        return bool(self.setup.init)

    def start_from(self, file: ModelFile) -> None:
        file.load_into(self.model)

    def sample(self) -> np.ndarray | None:
        """A picture of how the model does, (H, W, 3) uint8 RGB. Called after `validate`."""
        return None

    def rate_factor(self, name: str) -> float:
        """The named parameter's share of the learning rate."""
        return 1.0

    def is_hidden(self, name: str, weight: Tensor) -> bool:
        """Whether the `muon` optimiser takes this parameter: matrices other than the thin outer layers'."""
        return weight.ndim >= 2 and min(weight.shape[:2]) >= 16

    def test(self) -> dict[str, float]:
        """Each test item's error, by a name unique across folds. Called once, with the best weights."""
        return {}

    @classmethod
    def summarise(cls, errors: Mapping[str, float]) -> dict[str, float]:
        """The figures to print for the test errors of one fold, or of all together."""
        return {"mean": fmean(errors.values())}
