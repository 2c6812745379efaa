"""Reading a recipe: a shipped one or a YAML file, what it extends, and the options laid over it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.storage.documents import PlainLoader, read_yaml, validate
from burstsr_cli.engine.storage.spellings import own_name
from burstsr_cli.engine.training.recipe import BUDGET, Recipe
from burstsr_cli.engine.training.tasks import TASKS, task_class

SHIPPED = Path(__file__).parent / "recipes"


def parse_setting(text: str) -> tuple[str, Any]:
    """`key=value`, with the value in YAML."""
    key, equals, value = text.partition("=")
    try:
        if equals and key.strip():
            return key.strip(), yaml.load(value, PlainLoader)
    except (yaml.YAMLError, ValueError, RecursionError):
        pass
    raise UsageError(f"--set takes key=value, such as rate=0.001, not '{text}'")


def overlay(document: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` laid over `document`. A dotted key reaches into a section; a budget replaces the old one."""
    merged = {key: value for key, value in document.items() if not (key in BUDGET and BUDGET & set(changes))}
    for dotted, value in changes.items():
        key, _, inner = str(dotted).partition(".")
        value, old = {inner: value} if inner else value, merged.get(key)
        merged[key] = (
            overlay(old if isinstance(old, dict) else {}, value) if isinstance(value, dict) else value
        )
    return merged


def find_recipe(name: str | Path) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    if path := shipped.get(own_name(str(name))):
        return path
    if Path(name).is_file():
        return Path(name)
    if Path(name).suffix:
        raise FileError(name, "no such recipe file")
    raise UsageError(f"unknown recipe '{name}': use a YAML file, or one of {', '.join(shipped)}")


def read_document(path: Path) -> dict[str, Any]:
    """A recipe file's keys, over those of the shipped recipe that it `extends`."""
    document = read_yaml(path)
    if isinstance(document.get("task"), str):
        document["task"] = own_name(document["task"])
    if (base := document.pop("extends", None)) is None:
        return document
    if own_name(str(base)) not in [file.stem for file in SHIPPED.glob("*.yaml")]:
        raise FileError(path, f"extends: '{base}' is not a shipped recipe")
    return overlay(read_document(find_recipe(base)), document)


def dotted_keys(document: Mapping[str, Any]) -> set[str]:
    """The keys that a document or the options set, with a dot for those within a section."""
    sections = {key: value for key, value in document.items() if isinstance(value, dict)}
    return set(document) | {f"{key}.{inner}" for key, section in sections.items() for inner in section}


def own_keys(name: str | Path) -> set[str]:
    """Those that a user's recipe file sets itself."""
    path = find_recipe(name)
    return set() if path.parent == SHIPPED else dotted_keys(read_yaml(path))


def anchored(recipe: Recipe, folder: Path) -> Recipe:
    """With the paths that exist from `folder` made absolute, so that a run resumes from anywhere."""

    def anchor(name: str) -> str:
        path = folder / Path(name).expanduser()
        return str(path.resolve()) if path.exists() else name

    models = {key: anchor(name) for key, name in recipe if key in ("init", "teacher") and name != "none"}
    return recipe.model_copy(update={"data": [anchor(name) for name in recipe.data], **models})


def load_recipe(name: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A shipped recipe or a YAML file, checked against its task's keys, with `overrides` laid over it."""
    path = find_recipe(name)
    document = read_document(path)
    if document.get("task") not in list(TASKS):
        raise FileError(
            path, f"needs 'extends:' and a shipped recipe, or 'task:' and one of {', '.join(TASKS)}"
        )
    task = task_class(document["task"])
    written = anchored(validate(task.recipe_type, document, path), path.parent)
    try:
        recipe = validate(task.recipe_type, overlay(written.model_dump(), overrides or {}), "options")
    except FileError as error:
        raise UsageError(error.cause) from error
    if recipe.task != written.task:
        raise UsageError("the task cannot be overridden; choose another recipe")
    if not (recipe.steps or recipe.minutes):
        raise UsageError("the recipe has no budget: give --steps or --minutes")
    if recipe.fold is not None and not task.folds:
        raise UsageError(f"the {recipe.task} task has no folds")
    if isinstance(recipe.fold, int) and recipe.fold >= task.folds:
        raise UsageError(f"--fold takes 0 to {task.folds - 1}, or all")
    return anchored(recipe, Path.cwd())
