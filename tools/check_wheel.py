"""Install burstsr as a user would, in a clean environment outside the checkout, and use it offline."""

import argparse
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Python runs this at each start in the new environment, once everything is installed.
OFFLINE = """import sys
def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("burstsr tried to use the network")
sys.addaudithook(refuse)
"""

INPUTS = """import cv2, numpy as np
rng = np.random.default_rng(0)
scene = cv2.resize(rng.integers(20, 235, (24, 48, 3), np.uint8), (1024, 512), interpolation=cv2.INTER_CUBIC)
cv2.imwrite("scene.png", scene)
cv2.imwrite("depth.png", rng.normal(1500, 5, (96, 128)).astype(np.uint16))
"""

# Each command, and what it must leave behind. Every bundled model must be named by one.
RUNS = {
    "demo --out demo": "demo/*.*",
    "synth --src scene.png --out challenge": "challenge/bursts/*/*.png",
    "infer challenge --out merged --model challenge-x4": "merged/*.png",
    "score merged challenge --report report.html": "report.html",
    "synth --src scene.png --out handheld --kind handheld": "handheld/**/*.dng",
    "infer handheld --out shots --model handheld-x2": "shots/*.*",
    "infer handheld --out quick --model fast-x2 --format dng": "quick/*.dng",
    "synth --src scene.png --out jpegs --kind developed": "jpegs/**/*.jpg",
    "infer jpegs --out stills --model developed-x2": "stills/*.*",
    "wb scene.png --out balanced --model wb-universal": "balanced/*.*",
    "wb scene.png --out recoloured --model wb-developed": "recoloured/*.*",
    "denoise depth.png --out clean --model depth-experts": "clean/*.png",
    "calib crops --panos scene.png --out crops --size 64": "crops/*.jpg",
    "calib measure --pred crops --truth crops --plot measure.png": "measure.png",
    "download calib-records --from crops": "home/data/calib-records/*.json",
}


def check(folder: Path, from_git: bool) -> None:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["BURSTSR_HOME"] = str(folder / "home")

    def run(*command: object, **more: str) -> None:
        print("$", *command, flush=True)
        if subprocess.run(list(map(str, command)), cwd=folder, env=env | more).returncode:
            sys.exit("that failed")

    venv.create(folder / "venv", with_pip=True)
    programs = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    pip = programs / "python", "-m", "pip", "--quiet", "--disable-pip-version-check"
    if from_git:
        package: object = f"git+{ROOT.as_uri()}"
    else:
        run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        package = next(folder.glob("*.whl"))
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)

    if not all(
        any(folder.glob(f"venv/**/burstsr_cli/{name}")) for name in ("py.typed", "engine/__init__.pyi")
    ):
        sys.exit("the package lacks the files that type checkers need")

    (folder / "hooks").mkdir()
    (folder / "hooks" / "sitecustomize.py").write_text(OFFLINE)
    (folder / "inputs.py").write_text(INPUTS)
    run(programs / "python", "inputs.py")
    for line, result in RUNS.items():
        run(programs / "burstsr", *line.split(), PYTHONPATH=str(folder / "hooks"))
        if not any(folder.glob(result)):
            sys.exit(f"it left no {result}")
    tab_tests = ROOT / "tests" / "test_tools.py"
    run(sys.executable, "-m", "pytest", "--quiet", tab_tests, "-k", "tab", BURSTSR_PROGRAMS=str(programs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--git", action="store_true", help="install the last commit by its git URL, not a wheel"
    )
    from_git = parser.parse_args().git
    for model in (ROOT / "burstsr_cli" / "models").glob("*.safetensors"):
        if not any(f"--model {model.stem}" in line for line in RUNS):
            sys.exit(f"no command in RUNS uses the bundled model {model.stem}")
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder), from_git)
    print("The installed burstsr works.")


if __name__ == "__main__":
    main()
