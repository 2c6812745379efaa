"""`burstsr train`: train or fine-tune a model by a recipe."""

from pathlib import Path
from typing import Annotated

import typer

from burstsr_cli import terminal
from burstsr_cli.commands import options

RECIPES = Path(__file__).parents[1] / "engine" / "training" / "recipes"


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def train(
    recipe: Annotated[
        str,
        typer.Argument(
            metavar="RECIPE",
            help=f"A YAML file, or one of: {', '.join(shipped_recipes())}.",
            autocompletion=shipped_recipes,
        ),
    ],
    data: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="A folder, a stored set, a list file or a name from the config. May be repeated.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="The run folder. Default: the recipe's name, in the checkpoints folder."
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Budget in steps.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Budget in minutes.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, help="Examples a step, in each process.")] = None,
    rate: Annotated[float | None, typer.Option(help="The highest learning rate.")] = None,
    init: Annotated[
        str | None,
        typer.Option(help="A bundled model, a run or a file of weights to start from; 'none' for scratch."),
    ] = None,
    fold: Annotated[
        str | None,
        typer.Option(
            help="wb: the fold to test on, 0, 1 or 2; 'all' trains three models.",
            autocompletion=lambda: ["0", "1", "2", "all"],
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**63 - 1, help="Seed of the weights and batches.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override any key of the recipe. May be repeated."),
    ] = None,
    network: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FACTORY",
            help="Train your own burst network, or FILE.py:FACTORY(KEY=VALUE, ...); runs that code.",
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --out, if there is one.")
    ] = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Train or fine-tune a model.

    \b
    Examples:
      burstsr train small --data photos/ --out runs/first --minutes 10
      burstsr train handheld --data photos/ --init handheld-x2 --rate 3e-4 --steps 2000
      torchrun --nproc-per-node 8 --no-python burstsr train challenge --data zurich --out runs/big
    """
    from burstsr_cli.engine.burst.model.factories import Factory
    from burstsr_cli.engine.reporting import Reporter
    from burstsr_cli.engine.storage.folders import user_folder
    from burstsr_cli.engine.training import runs
    from burstsr_cli.engine.training.processes import is_writer
    from burstsr_cli.engine.training.recipe_files import parse_setting

    named = {"steps": steps, "minutes": minutes, "batch": batch, "rate": rate, "init": init, "fold": fold}
    given = {**named, "seed": seed, "data": list(map(str, data)) if data else None}
    overrides = dict(map(parse_setting, settings or [])) | {k: v for k, v in given.items() if v is not None}
    with terminal.progress() as display:
        outcome = runs.train(
            recipe,
            out or user_folder("checkpoints") / Path(recipe).stem,
            overrides,
            resume=resume,
            device=device,
            network=Factory(network) if network else None,
            reporter=display if is_writer() else Reporter(),
        )
    if not is_writer():
        return
    if as_json:
        found = {
            str(path): {
                "steps": run.step,
                "seconds": run.seconds,
                "best": run.best,
                "best_step": run.best_step,
            }
            for path, run in outcome.runs.items()
        }
        terminal.print_json({"metric": outcome.metric, "runs": found, "test": outcome.test})
        return
    for path, run in outcome.runs.items():
        terminal.say(
            f"{path}: {run.step} steps in {run.seconds:.0f} s; "
            f"best validation {outcome.metric} {run.best:.4g}, at step {run.best_step}"
        )
    if outcome.test:
        terminal.print_table(
            ["test", *outcome.test], [["error", *(f"{v:.3f}" for v in outcome.test.values())]]
        )
