"""The tasks that a recipe can name. Each is imported only when it is trained."""

from pathlib import Path
from pkgutil import resolve_name

from burstsr_cli.engine.training.task import Task

TASKS = {
    "challenge": "simulated:ChallengeTask",
    "handheld": "simulated:HandheldTask",
    "distilled": "distilled:DistilledTask",
    "developed": "developed:DevelopedTask",
    "real": "real:RealTask",
    "wb": "wb:WbTask",
    "wb-developed": "wb_developed:DevelopedWbTask",
    "depth": "depth:DepthTask",
}


def task_class(name: str) -> type[Task]:
    return resolve_name(f"{__name__}.{TASKS[name]}")


def task_for(name: str, data: list[Path]) -> type[Task]:
    """The `challenge` task also trains on stored sets."""
    if name == "challenge":
        from burstsr_cli.engine.training.tasks.stored import StoredTask, is_stored_set

        if any(map(is_stored_set, data)):
            return StoredTask
    return task_class(name)
