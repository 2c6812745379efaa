"""The project's own rules: imports run one way, start-up stays light, and the manual's examples work."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "burstsr_cli"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TASKS = ("burst", "depth", "calib", "downloads")


def layer(module):
    """Higher may import lower, and a task only itself."""
    parts = [*module.split("."), "", "", ""]
    if parts[1] != "engine":
        return (4 if parts[1] not in ("", "__version__") else 0), ""
    if parts[2] in TASKS:
        return 2, parts[2]
    return {"training": 3, "colour": int(parts[3] != "pipeline")}.get(parts[2], 0), ""


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    wrong = []
    for path in (PACKAGE / "engine").rglob("*.py"):
        own = layer(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name in imports(path):
            ours = name.startswith("burstsr_cli.")
            if name.split(".")[0] in ("typer", "rich") or (
                ours and layer(name) != own and layer(name)[0] >= own[0]
            ):
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not wrong


@pytest.mark.parametrize("args", [["--help"], ["infer", "--help"], ["config"]])
def test_light_commands_import_nothing_heavy(args):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "burstsr_cli", *args], capture_output=True, text=True
    )
    assert run.returncode == 0
    assert not {"torch", "cv2", "numpy"} & {line.split("|")[-1].strip() for line in run.stderr.splitlines()}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    assert len(names) > 2


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
