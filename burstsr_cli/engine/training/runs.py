"""From a recipe to a finished run: starting or resuming, folds, and the final test."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from burstsr_cli.engine.errors import BurstsrError, UsageError
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.runtime.devices import pick_device
from burstsr_cli.engine.storage.model_files import read_model
from burstsr_cli.engine.storage.settings import find_dataset
from burstsr_cli.engine.training.loop import Loop
from burstsr_cli.engine.training.processes import is_writer, process_group, wait_for_all
from burstsr_cli.engine.training.recipe import BUDGET, Recipe
from burstsr_cli.engine.training.recipe_files import load_recipe
from burstsr_cli.engine.training.run_folder import Progress, RunFolder
from burstsr_cli.engine.training.task import Setup
from burstsr_cli.engine.training.tasks import task_class


@dataclass(frozen=True)
class Outcome:
    """Complete in the writing process only."""

    metric: str
    runs: dict[Path, Progress]  # one, or one for each fold
    test: dict[str, float]  # figures over the test items of all folds, if the task has any


def resumed_recipe(run: RunFolder, asked: Recipe, overrides: Mapping[str, Any], reporter: Reporter) -> Recipe:
    """The run's own recipe. Options may repeat it, and may change nothing but the budget."""
    saved = load_recipe(run.recipe)
    if saved.task != asked.task:
        raise UsageError(f"{run.path} is a {saved.task} run, not a {asked.task} run")
    recipe = load_recipe(run.recipe, overrides)
    for key, value in recipe:
        if key not in BUDGET and value != getattr(saved, key):
            raise UsageError(
                f"{run.path} was started with {key} = {getattr(saved, key)}; --resume cannot change it"
            )
    if kept := [
        f"{key} = {value}" for key, value in recipe if value != getattr(asked, key) and value is not None
    ]:
        reporter.note(f"{run.path} keeps its own {'; '.join(kept)}")
    return recipe


def train_one(
    recipe: Recipe,
    run: RunFolder,
    device: torch.device,
    network: Callable[[], nn.Module] | None,
    reporter: Reporter,
) -> tuple[Progress, str, dict[str, float]]:
    """Returns how the run went, the validation score's name, and the test errors."""
    task_type = task_class(recipe.task)
    if network and task_type.kind != "burst":
        raise UsageError("--network is for the burst tasks: challenge, handheld, developed and real")
    fresh = not run.state.exists()
    start = recipe.init if fresh else run.last
    init = None if start == "none" else read_model(start, task_type.kind)
    torch.manual_seed(recipe.seed)
    data = [find_dataset(name) for name in recipe.data]
    task = task_type(recipe, Setup(data, device, run.path, reporter, init, network))
    if init:
        init.load_into(task.model)
    task.model.to(device)
    loop = Loop(task, run)
    wait_for_all()  # every process has seen the folder as it was
    if is_writer():
        run.begin(task.recipe)
    reporter.note(f"{run.path}: training on {device} from step {loop.progress.step}")
    try:
        progress, errors = loop.fit(), {}
    except torch.OutOfMemoryError as error:
        raise BurstsrError(
            f"{device} ran out of memory at a batch of {recipe.batch}; lower --batch"
        ) from error
    if is_writer():
        read_model(run.best, task.kind).load_into(task.model).eval()
        with torch.no_grad():
            if errors := task.test():
                run.save_test(errors)
    wait_for_all()
    return progress, task.metric, errors


def train(
    recipe: str | Path,
    out: Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    device: str | torch.device = "auto",
    network: Callable[[], nn.Module] | None = None,
    reporter: Reporter = QUIET,
) -> Outcome:
    """Train by a shipped recipe or a YAML file, with `overrides` for its keys, into the run folder `out`."""
    overrides = dict(overrides or {})
    plan, run = load_recipe(recipe, overrides), RunFolder(out)
    if run.holds_run(resume):
        plan = resumed_recipe(run, plan, overrides, reporter)
    elif network and "init" not in overrides:
        plan.init = "none"  # the recipe's starting weights are for our own network
    task_type, chosen = task_class(plan.task), pick_device(device)
    plans = {run: plan}
    if plan.fold == "all":
        plans = {
            RunFolder(out / f"fold{k}"): plan.model_copy(update={"fold": k}) for k in range(task_type.folds)
        }
    runs, errors = {}, {}
    with process_group(chosen), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        wait_for_all()
        if plan.fold == "all" and is_writer():
            run.begin(plan)
        for folder, part in plans.items():
            runs[folder.path], metric, found = train_one(part, folder, chosen, network, reporter)
            errors.update(found)
    if errors and plan.fold == "all":
        run.save_test(errors)
    return Outcome(metric, runs, task_type.summarise(errors) if errors else {})
