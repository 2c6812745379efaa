"""The `developed` task: bursts of JPEG frames, made from photos at every step."""

from pydantic import Field

from burstsr_cli.engine.burst.synthesis.developed import DevelopedOptions
from burstsr_cli.engine.training.task import Setup
from burstsr_cli.engine.training.tasks.simulated import HandheldTask, SimulatedRecipe


class DevelopedRecipe(SimulatedRecipe):
    synthesis: DevelopedOptions = Field({}, validate_default=True)


class DevelopedTask(HandheldTask):
    recipe_type = DevelopedRecipe  # type: ignore[assignment]

    def __init__(self, recipe: DevelopedRecipe, setup: Setup):
        super().__init__(recipe, setup)
        self.static = False  # its bursts are made on the CPU, which a CUDA graph cannot replay
