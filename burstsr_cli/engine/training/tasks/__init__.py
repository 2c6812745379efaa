"""The tasks that a recipe can name. Each is imported only when it is trained."""

from pkgutil import resolve_name

from burstsr_cli.engine.training.task import Task

TASKS = {
    "challenge": "simulated:ChallengeTask",
    "handheld": "simulated:HandheldTask",
    "developed": "developed:DevelopedTask",
    "real": "real:RealTask",
    "wb": "wb:WbTask",
    "depth": "depth:DepthTask",
}


def task_class(name: str) -> type[Task]:
    return resolve_name(f"{__name__}.{TASKS[name]}")
