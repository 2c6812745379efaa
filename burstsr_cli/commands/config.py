"""`burstsr config`: show and set the user's config."""

from pathlib import Path
from typing import Annotated

import typer

from burstsr_cli import terminal
from burstsr_cli.commands.options import Json
from burstsr_cli.engine.errors import BurstsrError
from burstsr_cli.engine.storage.folders import user_folder

app = typer.Typer()


def known_keys() -> list[str]:
    from typing import get_args

    from burstsr_cli.engine.downloads.catalogue import catalogue
    from burstsr_cli.engine.storage.settings import Role

    roles = {f"checkpoints.{role}" for role in get_args(Role)}
    return sorted(roles | {entry.key for entry in catalogue().values()})


Key = Annotated[
    str,
    typer.Argument(
        help="datasets.NAME, or checkpoints.challenge, .real, .handheld, .developed, .wb, .depth or .pwcnet.",
        autocompletion=known_keys,
    ),
]


@app.callback(invoke_without_command=True)
def config(context: typer.Context, as_json: Json = False) -> None:
    """Show and set data set paths and default checkpoints.

    Example: burstsr config set datasets.zurich ~/data/zurich
    """
    if context.invoked_subcommand is None:
        show(as_json)


@app.command()
def show(as_json: Json = False) -> None:
    """Show all that is set.

    Example: burstsr config show --json
    """
    from burstsr_cli.engine.storage.config_keys import all_values
    from burstsr_cli.engine.storage.settings import config_path, load_settings

    if as_json:
        terminal.print_json(load_settings().model_dump())
        return
    values = all_values()
    terminal.note(f"{config_path()}:" if values else f"Nothing is set in {config_path()}")
    for key, value in values.items():
        terminal.say(f"{key} = {value}")


@app.command()
def get(key: Key) -> None:
    """Print one value.

    Example: burstsr config get datasets.zurich
    """
    from burstsr_cli.engine.storage.config_keys import value_of

    if (value := value_of(key)) is None:
        raise BurstsrError(f"'{key}' is not set")
    terminal.say(value)


@app.command("set")
def set_key(
    key: Key, value: Annotated[str, typer.Argument(help="A path. For a checkpoint, also a model's name.")]
) -> None:
    """Name a data set, or choose a default checkpoint.

    Example: burstsr config set checkpoints.challenge runs/mine
    """
    from burstsr_cli.engine.storage.config_keys import store, stored_form

    value = stored_form(key, value)
    store(key, value)
    terminal.say(f"{key} = {value}")
    if Path(value).is_absolute() and not Path(value).exists():
        terminal.note("Nothing is at that path yet.")


@app.command()
def unset(key: Key) -> None:
    """Remove a key. The files that it named stay.

    Example: burstsr config unset checkpoints.challenge
    """
    from burstsr_cli.engine.storage.config_keys import store

    store(key, None)


@app.command()
def path(as_json: Json = False) -> None:
    """Show where the config, data sets, checkpoints and cache live.

    BURSTSR_HOME moves them all. Example: burstsr config path
    """
    from burstsr_cli.engine.storage.settings import config_path

    places = {
        "config": config_path(),
        "data": user_folder("data"),
        "checkpoints": user_folder("checkpoints"),
        "cache": user_folder("cache"),
    }
    if as_json:
        terminal.print_json({kind: str(place) for kind, place in places.items()})
    else:
        for kind, place in places.items():
            terminal.say(f"{kind:<12} {place}")
