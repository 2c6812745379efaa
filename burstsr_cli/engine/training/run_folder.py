"""A run's folder: its recipe, log, curves, sample pictures, checkpoints, and the state to resume from."""

import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import safetensors
from torch import Tensor

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.images import encode_rgb
from burstsr_cli.engine.formats.listing import entries
from burstsr_cli.engine.formats.tables import encode_table
from burstsr_cli.engine.storage.atomic import write_atomic
from burstsr_cli.engine.storage.documents import encode_yaml, read_text
from burstsr_cli.engine.storage.model_files import ModelFile, encode_model, encode_tensors
from burstsr_cli.engine.training.optimiser import Optimiser
from burstsr_cli.engine.training.recipe import Recipe
from burstsr_cli.engine.training.task import Task

STATE_VERSION = 2  # version 1's scores are from other simulated bursts
HEADING = "# The resolved recipe of this burstsr run.\n"
LOG_COLUMNS = ("step", "seconds", "rate", "loss", "score")


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    best: float | None = None
    best_step: int = 0
    validated_step: int = 0
    log: list[tuple[int, float, float | None, float | None, float | None]] = field(default_factory=list)


class RunFolder:
    def __init__(self, path: Path):
        self.path = path
        self.recipe = path / "recipe.yaml"
        self.state = path / "resume.safetensors"
        self.best = path / "best.safetensors"
        self.last = path / "last.safetensors"
        self.scores_are_stale = False  # known once the state is restored

    def holds_run(self, resume: bool) -> bool:
        """Whether there is a run to go on with. Anything else in the way is refused."""
        if not self.path.exists() or (self.path.is_dir() and not entries(self.path)):
            return False
        if not (
            self.state.exists()
            or (self.recipe.is_file() and read_text(self.recipe).startswith(HEADING.strip()))
        ):
            raise FileError(self.path, "exists and is not a training run; choose a new or empty folder")
        if not resume and entries(self.path) != [self.recipe]:  # a run that never got going may start over
            raise FileError(self.path, "already holds a run; pass --resume to go on, or choose another --out")
        return resume

    def begin(self, recipe: Recipe, unused: Iterable[str] = ()) -> None:
        """Store the recipe, without the `unused` keys."""
        document = recipe.model_dump(mode="json", exclude_none=True)
        for dotted in unused:
            section, _, key = dotted.rpartition(".")
            (document[section] if section else document).pop(key, None)
        write_atomic(self.recipe, HEADING.encode() + encode_yaml(document))

    def save_model(self, path: Path, task: Task) -> None:
        write_atomic(path, encode_model(task.model.state_dict(), task.kind, task.architecture, task.purpose))

    def save(self, task: Task, optimiser: Optimiser, progress: Progress) -> None:
        """The state comes last: after a kill before it, the resumed run writes the rest again."""
        self.save_model(self.last, task)
        write_atomic(self.path / "log.csv", encode_table(LOG_COLUMNS, progress.log))
        tensors = {
            f"{part}:{name}": tensor
            for part, named in (("model", task.model.state_dict()), ("optimiser", optimiser.state()))
            for name, tensor in named.items()
        }
        header = {"version": STATE_VERSION, "progress": asdict(progress)}
        write_atomic(self.state, encode_tensors(tensors, {"burstsr-run": json.dumps(header)}))

    def restore(self, task: Task, optimiser: Optimiser) -> Progress:
        parts: dict[str, dict[str, Tensor]] = {"model": {}, "optimiser": {}}
        try:
            with safetensors.safe_open(self.state, "pt") as file:
                header = json.loads(file.metadata()["burstsr-run"])
                if header["version"] > STATE_VERSION:
                    raise FileError(self.state, "was written by a newer burstsr")
                self.scores_are_stale = header["version"] < STATE_VERSION
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    part, _, name = key.partition(":")
                    parts[part][name] = file.get_tensor(key)
            ModelFile(self.state, task.architecture, parts["model"]).load_into(task.model)
            optimiser.restore(parts["optimiser"])
            return Progress(**header["progress"])
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise FileError(self.state, f"is damaged; start a new run with --init {self.last}") from error

    def save_sample(self, step: int, picture: np.ndarray) -> None:
        write_atomic(self.path / "samples" / f"{step:07d}.jpg", encode_rgb(picture, ".jpg"))

    def save_curves(self, progress: Progress, metric: str) -> None:
        from matplotlib.figure import Figure  # half a second, which only the writing process should pay

        steps, _, _, losses, scores = np.array(progress.log, float).T
        scored = ~np.isnan(scores)
        figure = Figure(figsize=(10, 4))
        figure.subplots_adjust(0.08, 0.13, 0.98, 0.91, wspace=0.2)
        left, right = figure.subplots(1, 2)
        left.plot(steps, losses, color="0.8")
        if len(trained := np.stack([steps, losses], 1)[steps > 0]):
            parts = np.array_split(trained, min(len(trained), 30))
            left.plot(*np.transpose([part.mean(0) for part in parts]), ".-")
        left.set(title="training loss", xlabel="step")
        right.plot(steps[scored], scores[scored], "o-")
        right.set(title=f"validation {metric}", xlabel="step")
        figure.savefig(content := io.BytesIO(), format="png")
        write_atomic(self.path / "curves.png", content.getvalue())

    def save_test(self, errors: Mapping[str, float]) -> None:
        write_atomic(self.path / "test.csv", encode_table(("name", "error"), errors.items()))
