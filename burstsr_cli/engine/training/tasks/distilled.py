"""The `distilled` task: a small hand-held network, pruned from a large one, learns to give its results."""

import torch
from torch import Tensor

from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.burst.model.pruning import prune_into
from burstsr_cli.engine.burst.model.tuning import tune
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.storage.model_files import read_model
from burstsr_cli.engine.training.task import Batch, Setup
from burstsr_cli.engine.training.tasks.burst import WIDTHS, sizes_of
from burstsr_cli.engine.training.tasks.simulated import HandheldRecipe, HandheldTask

LEAST_SQUARE = 1e-12  # keeps the root's slope finite


class DistilledRecipe(HandheldRecipe):
    teacher: str = "handheld-x2"  # a bundled model, a model file or a run


class DistilledTask(HandheldTask):
    recipe_type = DistilledRecipe
    recipe: DistilledRecipe

    def __init__(self, recipe: DistilledRecipe, setup: Setup):
        if setup.network:
            raise UsageError("--network cannot be distilled into; train it with the handheld task")
        self.teacher = teacher = read_model(recipe.teacher, self.kind).build(BurstNet)
        if (teacher.scale, teacher.phase) != (recipe.synthesis.scale, self.phase):
            raise UsageError(f"{recipe.teacher} is no hand-held model of scale {recipe.synthesis.scale}")
        super().__init__(recipe, setup)
        self.purpose = "handheld"
        if not setup.init:
            assert isinstance(self.model, BurstNet)
            if wider := [key for key in WIDTHS if getattr(recipe, key) > sizes_of(teacher)[key]]:
                raise UsageError(f"{', '.join(wider)} may not be wider than in {recipe.teacher}")
            prune_into(self.model, teacher)
        tune(teacher, setup.device)

    def batch(self, step: int, generator: torch.Generator) -> Batch:
        frames, usable, positions, blurred, truth = super().batch(step, generator)
        with torch.no_grad():
            (taught,), _ = self.teacher(frames, positions, usable)
        return frames, usable, positions, blurred, torch.stack([truth, taught], 1)

    def error(self, result: Tensor, targets: Tensor) -> Tensor:
        """As large as the error against the truth, but it pulls towards the teacher.

        What not even the teacher can know would only add noise to the gradient.
        """
        truth, taught = targets.unbind(1)
        return ((result - taught).square() + (taught - truth).square() + LEAST_SQUARE).sqrt()
