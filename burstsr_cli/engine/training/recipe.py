"""Recipes: every setting of a training run, as YAML. A recipe never names code."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from burstsr_cli.engine.storage.documents import Strict

BUDGET = {"steps", "minutes"}

Share = Annotated[float, Field(ge=0, lt=1)]


class Recipe(Strict):
    """What the loop needs. A task's own recipe adds its keys to these."""

    version: Literal[1] = 1
    task: str
    data: list[str] = Field([])  # paths, or names from the config
    init: str = "none"  # a bundled model, a model file or a run
    fold: Annotated[int, Field(ge=0)] | Literal["all"] | None = None
    seed: int = Field(0, ge=0)

    steps: int | None = Field(None, ge=1)  # with both budgets, the first to run out ends the run
    minutes: float | None = Field(None, gt=0)
    batch: int = Field(16, ge=1, le=65536)  # per process
    accumulate: int = Field(1, ge=1, le=1024)  # batches whose gradients make one step
    validations: int = Field(10, ge=1)  # spread evenly over the budget

    optimiser: Literal["adam", "adamw", "muon"] = "adam"
    rate: float = Field(1e-3, gt=0)
    schedule: Literal["linear", "cosine", "constant"] = "linear"  # the first two fall to 0
    warmup: int = Field(0, ge=0)  # steps
    betas: tuple[Share, Share] = (0.9, 0.999)
    weight_decay: float = Field(0, ge=0)
    clip: float = Field(0, ge=0)  # the gradient's greatest length; 0 for no limit
    compile: bool = True  # on CUDA only

    @field_validator("data", mode="before")
    @classmethod
    def one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value
