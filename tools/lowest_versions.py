"""Print pip constraints that hold each dependency at the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
LOWER_BOUND = re.compile(r"([\w.-]+)(?:\[.*\])?\s*>=\s*([\w.]+)")


def lowest_versions() -> dict[str, str]:
    project = tomllib.loads(PYPROJECT.read_text("utf-8"))["project"]
    extras = [requirement for extra in project["optional-dependencies"].values() for requirement in extra]
    bounds = filter(None, map(LOWER_BOUND.match, [*project["dependencies"], *extras]))
    return {bound[1]: bound[2] for bound in bounds}


if __name__ == "__main__":
    for name, version in lowest_versions().items():
        print(f"{name}=={version}")
