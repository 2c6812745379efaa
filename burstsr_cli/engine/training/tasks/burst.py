"""What the burst tasks share: the network, or the user's own in its place, and the sample picture."""

from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from burstsr_cli.engine.burst.model import custom
from burstsr_cli.engine.burst.model.calling import Caller
from burstsr_cli.engine.burst.model.factories import NetworkName
from burstsr_cli.engine.burst.model.network import MAX_BLOCKS, MAX_WIDTH, BurstNet
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.camera.pipeline import Colour, auto_exposure, develop
from burstsr_cli.engine.formats.datasets.burst_sets import RGB
from burstsr_cli.engine.reports.pictures import side_by_side
from burstsr_cli.engine.runtime.devices import autocast
from burstsr_cli.engine.storage.model_files import ModelFile
from burstsr_cli.engine.training.recipe import Recipe
from burstsr_cli.engine.training.task import Setup, Task

WIDTHS = ("fine", "coarse", "trust")
SIZES = (*WIDTHS, "depths")
LAPTOP_PIXELS_AT_ONCE = 300_000  # of output; the backward pass keeps about 2 kB for each
OUTER_LAYERS = ("leave.weight", "trust.a.weight", "trust.c.weight")


class BurstRecipe(Recipe):
    fine: int = Field(128, ge=1, le=MAX_WIDTH)  # the width at a quarter of the output's size
    coarse: int = Field(192, ge=1, le=MAX_WIDTH)  # and at an eighth
    depths: list[Annotated[int, Field(ge=1)]] = Field([1, 2, 3], min_length=1)  # one for each stage
    trust: int = Field(32, ge=1, le=MAX_WIDTH)  # the width of the network that weighs each frame's samples
    knee: float = Field(0, ge=0)  # values above it are compressed inside the network; 0 for none
    validation_size: int = Field(32, ge=1, le=1024)  # at most this many photos or scenes are set aside
    mixed_precision: bool = True  # bfloat16, where that is faster
    trained_network: NetworkName | None = None  # a record of --network, which is never built from here


def sizes_of(network: BurstNet) -> dict[str, Any]:
    first, depths = network.stages[0], [len(stage.middle) for stage in network.stages]
    return dict(
        zip(SIZES, (first.down.in_channels, first.down.out_channels, first.trust.a.out_channels, depths))
    )


class BurstTask(Task):
    kind = "burst"
    higher_is_better = True
    recipe: BurstRecipe

    def __init__(self, recipe: BurstRecipe, setup: Setup, scale: int, phase: float, side: int):
        """`scale` and `phase` are the network's, and `side` is its output's in training."""
        super().__init__(recipe, setup)
        if not setup.data:
            raise UsageError("give the training data with --data")
        if setup.init:
            custom.check_owner(setup.init, has_factory=bool(setup.network))
        if recipe.trained_network and not setup.network:
            raise UsageError(f"this recipe trained {recipe.trained_network}; name its code with --network")
        self.purpose = "handheld" if recipe.task == "real" else recipe.task
        if setup.network:
            self.architecture, self.model = custom.ARCHITECTURE, setup.network()
            self.caller, recipe.trained_network = Caller(self.model), setup.network.name
            return
        if setup.init:
            self.adopt_sizes(setup.init.build(BurstNet))
        if sum(recipe.depths) > MAX_BLOCKS:
            raise UsageError(f"depths may sum to {MAX_BLOCKS} at most")
        geometry = {"scale": scale, "phase": phase, "knee": recipe.knee or None}
        self.architecture = geometry | recipe.model_dump(include=set(SIZES))
        self.model = net = BurstNet(**self.architecture)
        if setup.device.type != "cuda":
            self.examples_at_once = max(1, LAPTOP_PIXELS_AT_ONCE // side**2)
        with torch.no_grad():
            for stage in net.stages:  # so that training starts near the first guess
                stage.leave.weight.mul_(0.1)
                stage.leave.get_parameter("bias").zero_()
        torch.nn.utils.convert_conv2d_weight_memory_format(net, torch.channels_last)

    def adopt_sizes(self, start: BurstNet) -> None:
        """Take the sizes of the starting weights, unless the recipe asks for others than the usual ones."""
        for key, size in sizes_of(start).items():
            if (asked := getattr(self.recipe, key)) not in (size, BurstRecipe.model_fields[key].default):
                raise UsageError(
                    f"{self.recipe.init} has {key} = {size}, and the recipe asks for {asked}; "
                    "--init none starts from scratch"
                )
            setattr(self.recipe, key, size)

    def unused_keys(self) -> set[str]:
        return {*SIZES, "knee", "compile"} if self.setup.network else set()

    def starts_trained(self) -> bool:
        """A user's factory may load weights by itself."""
        factory = self.setup.network
        return bool(self.setup.init or (factory and not custom.is_untrained(self.model, factory)))

    def start_from(self, file: ModelFile) -> None:
        custom.load_weights(file, self.model)

    def precision(self) -> AbstractContextManager[object]:
        return autocast(self.setup.device) if self.recipe.mixed_precision else nullcontext()

    def is_hidden(self, name: str, weight: Tensor) -> bool:
        if self.setup.network:
            return super().is_hidden(name, weight)
        return weight.ndim == 4 and not name.endswith(OUTER_LAYERS)


def comparison(frame: Tensor, result: Tensor, truth: Tensor, colour: Colour) -> np.ndarray:
    """One frame (4, h, w) beside the result and the truth (3, H, W)."""
    enlarged = F.interpolate(frame[None, RGB], truth.shape[1:])[0]
    images = {"one frame": enlarged, "merged": result, "truth": truth}
    linear = {caption: image.permute(1, 2, 0).contiguous().cpu().numpy() for caption, image in images.items()}
    exposure = auto_exposure(linear["truth"], colour)
    return side_by_side({caption: develop(image, colour, exposure) for caption, image in linear.items()})
