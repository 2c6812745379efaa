"""The generated files are current, and Tab works in real shells."""

import os
import re
import runpy
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
COMPLETIONS = ROOT / "completions"
PROGRAMS = os.environ.get("BURSTSR_PROGRAMS", Path(sys.executable).parent)  # check_wheel.py sets it

TYPED = {
    "burstsr down": "burstsr download",
    "burstsr calib cr": "burstsr calib crops",
    "burstsr calib crops --meta": "burstsr calib crops --metadata",
    "burstsr calib crops --format we": "burstsr calib crops --format webp",
    "burstsr calib measure dis": "burstsr calib measure distortion",
    "burstsr download pwc": "burstsr download pwcnet",
    "burstsr calib crops --panos hal": "burstsr calib crops --panos hall.jpg",
    "burstsr score hal": "burstsr score hall.jpg",
}

# Each shell's command, and a line that loads the script and makes Ctrl-T print and clear what is typed.
SHELLS = {
    "bash": (
        "bash --norc --noprofile -i",
        'source "$SCRIPTS/burstsr.bash"; '
        """bind -x '"\\C-t": printf "<%s>%s\\n" "$READLINE_LINE" shown; READLINE_LINE='""",
    ),
    "zsh": (
        "zsh -f -i",
        'fpath=("$SCRIPTS" $fpath); autoload compinit; compinit -u -D; '
        'show() { printf "<%s>%s\\n" "$BUFFER" shown; BUFFER=; zle reset-prompt }; '
        'zle -N show; bindkey -e "^T" show',
    ),
}


def test_generated_files_are_current():
    for path, text in runpy.run_path(str(ROOT / "tools/generate.py"))["generated"]().items():
        assert path.read_text("utf-8") == text, f"{path.name} is out of date: run `make generated`"


@pytest.fixture
def start(tmp_path):
    """Start a shell in a folder with one picture. In it, importing torch fails."""
    (tmp_path / "hall.jpg").touch()
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked/torch.py").write_text("raise SystemExit('torch was imported')")
    env = os.environ | {
        "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(tmp_path / "blocked"),
        "SCRIPTS": str(COMPLETIONS),
        "HOME": str(tmp_path),
        "TERM": "xterm",
    }

    def run(*command, **streams):
        if not shutil.which(command[0]):
            pytest.skip(f"needs {command[0]}")
        return subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True, **streams)

    return run


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_in_a_terminal(start, shell):
    command, setup = SHELLS[shell]
    keyboard, terminal = pytest.importorskip("pty").openpty()

    def type_and_wait(keys, pattern):
        os.write(keyboard, keys.encode())
        screen = ""
        while not (found := re.search(pattern, screen)):
            assert select.select([keyboard], [], [], 60)[0], screen
            screen += os.read(keyboard, 4096).decode(errors="replace")
        return found[1].strip()

    with start(*command.split(), stdin=terminal, stdout=terminal, stderr=terminal) as process:
        try:
            type_and_wait(f"{setup}; PS1=ready$((6*7))\n", "(ready42)")
            completed = {}
            for typed in TYPED:
                completed[typed] = type_and_wait(f"{typed}\t\x14", "(?s)<(burstsr[^<]*)>shown.*ready42")
        finally:
            process.kill()
            os.close(keyboard), os.close(terminal)
    assert completed == TYPED


def test_tab_in_fish(start):
    script = 'source "$SCRIPTS/burstsr.fish"; for line in $argv; complete --do-complete $line; end'
    with start("fish", "--no-config", "-c", script, *TYPED, stdout=subprocess.PIPE, text=True) as process:
        offers = [line.split("\t")[0] for line in process.stdout.read().splitlines()]
    assert offers == [line.split()[-1] for line in TYPED.values()]
