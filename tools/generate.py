"""Write completions/ and docs/commands.md from the app itself. Run: make generated"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from typer.completion import get_completion_script

from burstsr_cli.app import app

ROOT = Path(__file__).parents[1]
MADE_BY = "Made by tools/generate.py; `make generated` brings it up to date."
SCRIPTS = {"bash": "burstsr.bash", "zsh": "_burstsr", "fish": "burstsr.fish"}

# Typer's own script for fish starts the program twice for each Tab.
FISH = """function __burstsr_ask
    set --local line (commandline --current-process --cut-at-cursor)
    set --global __burstsr_words (env _BURSTSR_COMPLETE=complete_fish _TYPER_COMPLETE_FISH_ACTION=get-args \\
        _TYPER_COMPLETE_ARGS="$line" burstsr)
    test -n "$__burstsr_words[1]"
end

complete --command burstsr --condition __burstsr_ask --no-files --arguments '$__burstsr_words'"""


def completion_script(shell: str) -> str:
    script = get_completion_script(prog_name="burstsr", complete_var="_BURSTSR_COMPLETE", shell=shell)
    if shell == "fish":
        script = FISH
    if (
        shell == "zsh"
    ):  # from $fpath the file is itself the completion function, and must answer the first Tab
        script += '\n[[ $funcstack[1] != _burstsr ]] || _burstsr_completion "$@"'
    return f"{script}\n\n# {MADE_BY}\n"


def help_pages(command: Any, name: str, parent: typer.Context | None = None) -> Iterator[tuple[str, str]]:
    settings = command.context_settings | {"terminal_width": 100}
    context = typer.Context(command, parent, name, **settings)
    yield context.command_path, command.get_help(context)
    for child_name, child in getattr(command, "commands", {}).items():
        yield from help_pages(child, child_name, context)


def command_reference() -> str:
    pages = help_pages(typer.main.get_command(app), "burstsr")
    sections = "".join(f"\n## {path}\n\n```text\n{text}\n```\n" for path, text in pages)
    return f"# Command reference\n\nWhat `--help` prints for each command. {MADE_BY}\n{sections}"


def generated() -> dict[Path, str]:
    scripts = {ROOT / "completions" / name: completion_script(shell) for shell, name in SCRIPTS.items()}
    return scripts | {ROOT / "docs" / "commands.md": command_reference()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8", newline="\n")
