"""From a recipe to a finished run: starting or resuming, folds, and the final test."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from burstsr_cli.engine.burst.model.custom import read_burst_model
from burstsr_cli.engine.burst.model.factories import Factory
from burstsr_cli.engine.errors import BurstsrError, UsageError
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.runtime.devices import pick_device
from burstsr_cli.engine.storage.locks import folder_lock
from burstsr_cli.engine.storage.model_files import read_model
from burstsr_cli.engine.storage.settings import find_dataset
from burstsr_cli.engine.training.loop import Loop
from burstsr_cli.engine.training.processes import is_writer, process_group, wait_for_all
from burstsr_cli.engine.training.recipe import BUDGET, Recipe
from burstsr_cli.engine.training.recipe_files import dotted_keys, load_recipe, own_keys
from burstsr_cli.engine.training.run_folder import Progress, RunFolder
from burstsr_cli.engine.training.task import Setup, Task
from burstsr_cli.engine.training.tasks import task_class, task_for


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
    stored = own_keys(run.recipe) - {"trained_network"}
    if kept := [
        f"{key} = {value}" for key, value in recipe if key in stored and value != getattr(asked, key)
    ]:
        reporter.note(f"{run.path} keeps its own {'; '.join(kept)}")
    return recipe


def make_task(
    recipe: Recipe, run: RunFolder, device: torch.device, network: Factory | None, reporter: Reporter
) -> Task:
    """With the weights that the run starts or resumes from, on the device."""
    task_type = task_class(recipe.task)
    if network and task_type.kind != "burst":
        raise UsageError(f"--network is for the burst tasks, and not for {recipe.task}")
    start, init = run.last if run.state.exists() else recipe.init, None
    if start != "none":
        init = read_burst_model(start) if task_type.kind == "burst" else read_model(start, task_type.kind)
    torch.manual_seed(recipe.seed)
    data = [find_dataset(name) for name in recipe.data]
    task = task_for(recipe.task, data)(recipe, Setup(data, device, run.path, reporter, init, network))
    if init:
        task.start_from(init)
    task.model.to(device)
    return task


def check_keys(task: Task, options: set[str], written: set[str]) -> None:
    """An option that would do nothing is refused. A recipe file may serve many runs, and gets a note."""
    why = "with this network, data and loss"
    if idle := sorted(options & task.unused_keys()):
        raise UsageError(f"{', '.join(idle)} would do nothing {why}")
    if idle := sorted(written & task.unused_keys()):
        task.setup.reporter.note(f"left out of the recipe, as they do nothing {why}: {', '.join(idle)}")


def train_one(task: Task, run: RunFolder) -> tuple[Progress, dict[str, float]]:
    """Returns how the run went, and the test errors."""
    recipe, device, reporter = task.recipe, task.setup.device, task.setup.reporter
    loop = Loop(task, run)
    wait_for_all()  # every process has seen the folder as it was
    if is_writer():
        run.begin(recipe, task.unused_keys())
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
    return progress, errors


def train(
    recipe: str | Path,
    out: Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    device: str | torch.device = "auto",
    network: Factory | None = None,
    reporter: Reporter = QUIET,
) -> Outcome:
    """Train by a shipped recipe or a YAML file, with `overrides` for its keys, into the run folder `out`."""
    overrides = dict(overrides or {})
    # Under torchrun, the process that writes holds the folder for all of them.
    with folder_lock(out) if is_writer() else nullcontext():
        return train_in(RunFolder(out), recipe, overrides, resume, device, network, reporter)


def train_in(
    run: RunFolder,
    recipe: str | Path,
    overrides: dict[str, Any],
    resume: bool,
    device: str | torch.device,
    network: Factory | None,
    reporter: Reporter,
) -> Outcome:
    plan = load_recipe(recipe, overrides)
    if run.holds_run(resume):
        plan = resumed_recipe(run, plan, overrides, reporter)
        if network and (started := getattr(plan, "trained_network", None)) not in (None, network.name):
            raise UsageError(f"{run.path} was started with --network {started}; --resume cannot change it")
    elif network and "init" not in {*overrides, *own_keys(recipe)}:
        plan.init = "none"  # a shipped recipe's starting weights are for our own network
    task_type, chosen = task_class(plan.task), pick_device(device)
    plans = {run: plan}
    if plan.fold == "all":
        plans = {
            RunFolder(run.path / f"fold{k}"): plan.model_copy(update={"fold": k})
            for k in range(task_type.folds)
        }
    runs, errors = {}, {}
    with process_group(chosen), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        wait_for_all()
        if plan.fold == "all" and is_writer():
            run.begin(plan)
        for folder, part in plans.items():
            task = make_task(part, folder, chosen, network, reporter)
            check_keys(task, dotted_keys(overrides), own_keys(recipe))
            runs[folder.path], found = train_one(task, folder)
            errors.update(found)
    if errors and plan.fold == "all":
        run.save_test(errors)
    return Outcome(task.metric, runs, task_type.summarise(errors) if errors else {})
