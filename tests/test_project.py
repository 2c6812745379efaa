"""The project's own rules: imports run one way, start-up stays light, and the manual's examples work."""

import ast
import graphlib
import math
import pkgutil
import re
import subprocess
import sys
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

import pytest

from burstsr_cli import engine

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "burstsr_cli"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


# From the bottom up. A part may import those of earlier rows, and none of its own row.
LAYERS = {
    "burstsr_cli.engine": [
        "errors", "reporting", "runtime", "storage", "formats", "reports", "colour",
        "burst depth calib downloads", "training library",
    ],
    "burstsr_cli.engine.burst": [
        "model", "motion", "merge", "sources", "synthesis scoring", "jobs", "aligned flow datasets",
    ],
    "burstsr_cli": ["__version__", "engine", "terminal", "commands", "app", "main", "__main__"],
}  # fmt: skip


def imports(path):
    """Every name that a file imports, also inside functions and for type checkers."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def project_imports():
    """Pairs of a module and a name that it imports."""
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        yield from ((module, name) for name in imports(path))


def import_faults(pairs):
    """An import ties two parts of the innermost package that holds both its ends: modules, or packages."""
    faults, needs = [], defaultdict(set)
    for module, name in pairs:
        if module.startswith("burstsr_cli.engine.") and name.split(".")[0] in ("typer", "rich"):
            faults.append(f"{module} imports {name}")
        own, other = module.split("."), name.split(".")
        depth = len(list(takewhile(lambda parts: parts[0] == parts[1], zip(own, other))))
        if depth in (0, len(own), len(other)):
            continue
        package = ".".join(own[:depth])
        rows = {part: row for row, parts in enumerate(LAYERS.get(package, [])) for part in parts.split()}
        if rows and not rows.get(other[depth], math.inf) < rows.get(own[depth], -math.inf):
            faults.append(f"{module} imports {name}")
        is_module = any(ROOT.joinpath(*other[:depth]).glob(f"{other[depth]}*"))
        needs[f"{package}.{own[depth]}"].add(f"{package}.{other[depth] if is_module else '__init__'}")
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        faults.append(f"a circle: {' <- '.join(error.args[1])}")
    return faults


def test_imports_run_one_way():
    assert import_faults(project_imports()) == []


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("formats.images", "colour.grey.anything"),
        ("depth.batch", "calib.camera.Camera"),
        ("burst.model.network", "burst.motion.affine.align"),
        ("training.recipe", "training.tasks.TASKS"),
    ],
)
def test_a_wrong_import_is_noticed(module, name):
    planted = (f"burstsr_cli.engine.{module}", f"burstsr_cli.engine.{name}")
    assert import_faults(
        [planted, ("burstsr_cli.engine.training.tasks.wb", "burstsr_cli.engine.training.recipe.Recipe")]
    )


def test_type_checkers_see_every_name_of_the_library():
    stub = {name.rpartition(".")[2]: name for name in imports(PACKAGE / "engine" / "__init__.pyi")}
    assert dir(engine) == sorted(stub)
    assert all(getattr(engine, name) is pkgutil.resolve_name(home) for name, home in stub.items())
    assert (PACKAGE / "py.typed").exists()


def test_the_library_is_imported_lazily():
    code = "import sys, burstsr_cli.engine as e; dir(e); e.UsageError; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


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
