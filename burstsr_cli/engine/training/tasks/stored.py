"""The `challenge` task on a stored set of bursts with truth, such as `synth` writes, in place of photos."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from burstsr_cli.engine.burst.synthesis.challenge import as_sensor_sees
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.camera.pipeline import Colour
from burstsr_cli.engine.formats.datasets.burst_sets import StoredBurst, find_bursts
from burstsr_cli.engine.formats.datasets.photos import find_photos
from burstsr_cli.engine.storage.settings import configured_path, load_settings
from burstsr_cli.engine.training.data.pool import Pool, set_aside
from burstsr_cli.engine.training.task import Batch, Setup
from burstsr_cli.engine.training.tasks.simulated import ChallengeRecipe, ChallengeTask, eager_align

POOL_BURSTS = 128
HELD_OUT = re.compile(r"(^|[^a-z]|burst)(val|validation|test)($|[^a-z])", re.IGNORECASE)
FROM_THE_SET = {"frames", "size", "scale"}  # the `synthesis` keys that still mean something


def is_stored_set(source: Path) -> bool:
    """A folder of photos stays one, even if a set has been written into it."""
    try:
        return not find_photos(source)
    except FileError:
        return bool(find_bursts(source, "train"))


def training_bursts(source: Path) -> list[StoredBurst]:
    """Validation and test sets are refused, by their folder's name or by the config's."""
    bursts = find_bursts(source, "train")
    if not any(burst.truth and burst.track == "challenge" for burst in bursts):
        raise FileError(source, "holds no challenge bursts with truth (bursts/<name>/ and gt/<name>/)")
    folder = bursts[0].folder.resolve().parent
    root = folder.parent if folder.name.lower() in ("bursts", "gt") else folder
    datasets = load_settings().datasets
    names = [root.name, *(name for name, path in datasets.items() if configured_path(path).resolve() == root)]
    if any(map(HELD_OUT.search, names)):
        raise FileError(source, "holds no training bursts: by its name it is a validation or test set")
    return bursts


class StoredTask(ChallengeTask):
    """Examples are random crops. Motion is estimated on the whole burst, as a crop shows too little."""

    def __init__(self, recipe: ChallengeRecipe, setup: Setup):
        if not all(map(is_stored_set, setup.data)):
            raise UsageError("--data mixes photos and stored bursts; give one kind")
        self.bursts = [burst for source in setup.data for burst in training_bursts(source)]
        first = next(burst for burst in self.bursts if burst.truth and burst.frames)
        truth, planes = first.read_truth().shape[1:], first.read(1).shape[2:]
        asked = recipe.synthesis
        fitted = {
            "frames": min(asked.frames, len(first.frames)),
            "size": min(asked.size, min(truth) // 8 * 8),
            "scale": truth[0] // (2 * planes[0]),
        }
        recipe.synthesis = asked.model_copy(update=fitted)
        super().__init__(recipe, setup)

    def unused_keys(self) -> set[str]:
        synthesis = {f"synthesis.{key}" for key, _ in self.recipe.synthesis if key not in FROM_THE_SET}
        return super().unused_keys() | synthesis | {"lettering_share", "true_motion"}

    def open_data(self) -> None:
        recipe, reporter = self.recipe, self.setup.reporter
        groups = {f"{index}": [burst] for index, burst in enumerate(self.bursts)}
        bursts, held = set_aside(groups, self.read, recipe.validation_size, reporter)
        reporter.note(f"stored bursts: {len(bursts)} to train on, {len(held)} to validate on")
        self.stored = Pool(bursts, lambda burst, _: self.read(burst), POOL_BURSTS, recipe, reporter)
        self.validation = held

    def read(self, burst: StoredBurst) -> tuple[Tensor, Tensor, Tensor, Colour]:
        """Frames, their samples' positions and the truth, each as a batch of one, and the colours."""
        options = self.recipe.synthesis
        frames, truth = torch.from_numpy(burst.read(options.frames)), torch.from_numpy(burst.read_truth())
        count, _, h, w = frames.shape
        if count < options.frames or min(h, w) < options.planes:
            raise FileError(burst.folder, f"needs {options.frames} frames of {options.planes} px or more")
        if truth.shape[1:] != (2 * options.scale * h, 2 * options.scale * w):
            raise FileError(
                burst.folder, f"its truth is not {2 * options.scale} times the size of its frames"
            )
        if self.setup.network:  # which takes no motion
            positions = torch.zeros(()).expand(1, count, 2, 4, h, w)
        else:
            positions = eager_align(frames[None], options.scale, self.phase)
        return frames[None], positions, truth[None], burst.colours() or Colour()

    def estimates_motion(self) -> bool:
        return not self.model.training

    def batch(self, step: int, generator: torch.Generator) -> Batch:
        options, rng = self.recipe.synthesis, np.random.default_rng(generator.initial_seed())
        side, zoom, crops = options.planes, 2 * options.scale, []
        for frames, positions, truth, _ in self.stored.draw(step, rng):
            top, left = (int(rng.integers(length - side + 1)) for length in frames.shape[-2:])
            window = np.s_[..., top : top + side, left : left + side]
            corner = zoom * torch.tensor([left, top]).view(2, 1, 1, 1)
            truth = truth[..., zoom * top : zoom * (top + side), zoom * left : zoom * (left + side)]
            crops.append((frames[window], positions[window] - corner, truth))
        frames, positions, truth = (torch.cat(part) for part in zip(*crops))
        return frames, self.usable_frames(generator), positions, as_sensor_sees(truth), truth
