"""`burstsr download`: list and install data sets and weights."""

from pathlib import Path
from typing import Annotated

import typer

from burstsr_cli import terminal
from burstsr_cli.commands.options import Json
from burstsr_cli.engine.errors import UsageError


def known_names() -> list[str]:
    from burstsr_cli.engine.downloads.catalogue import catalogue

    return list(catalogue())


def download(
    names: Annotated[
        list[str] | None, typer.Argument(help="What to install.", autocompletion=known_names)
    ] = None,
    origins: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            metavar="FILE|URL",
            help="Install this archive, folder or link instead. Repeat it for a set in several parts.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Install in OUT/NAME. Default: the data folder of `config path`."),
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="How many panoramas polyhaven should hold.")] = 10,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Install again what is installed.")] = False,
    as_json: Json = False,
) -> None:
    """Install data sets and weights, or with no name list them.

    A download that stops goes on from there at the next run. Afterwards its name works in place of a path.

    Example: burstsr download synburst-val pwcnet
    """
    if origins and len(names or ()) != 1:
        raise UsageError("--from goes with exactly one name")
    if not names:
        list_downloads(as_json)
        return

    from burstsr_cli.engine.downloads.catalogue import Entry, find_entry
    from burstsr_cli.engine.downloads.installing import install
    from burstsr_cli.engine.runtime.parallel import run_batch

    needed = [] if origins else [other for name in names for other in find_entry(name).needs]
    entries = list(dict.fromkeys(map(find_entry, [*names, *needed])))
    with terminal.progress() as reporter:

        def install_one(entry: Entry) -> Path:
            reporter.note(f"{entry.about}. Licence: {entry.licence}.")
            return install(entry, origins or (), out, count, overwrite, reporter)

        done = run_batch(None, install_one, entries, reporter, workers=1)
        installed = {entry.key: str(path) for entry, path in done}
        if as_json:
            terminal.print_json({"installed": installed})
        else:
            for key, path in installed.items():
                terminal.say(f"{key} = {path}")


def list_downloads(as_json: bool) -> None:
    from burstsr_cli.engine.downloads.catalogue import catalogue
    from burstsr_cli.engine.downloads.space import size_text
    from burstsr_cli.engine.storage.config_keys import existing_path

    rows, records = [], {}
    for name, entry in catalogue().items():
        path = existing_path(entry.key)
        size = "~" * entry.estimated + size_text(entry.megabytes * 1e6) if entry.megabytes else "unknown"
        state = "yes" if path else "no" if entry.has_source else "no (--from only)"
        rows.append((name, size, state, entry.licence, entry.about))
        records[name] = entry.model_dump(include={"about", "licence", "megabytes", "estimated"})
        records[name] |= {"has_source": entry.has_source, "path": path and str(path)}
    if as_json:
        terminal.print_json({"downloads": records})
    else:
        terminal.print_table(("name", "size", "installed", "licence", "what"), rows)
