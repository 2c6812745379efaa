"""How long the light commands take to start, against importing torch. Also the cases of `download`.

Run: python benchmarks/data.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from yardsticks import seconds

ROOT = Path(__file__).parents[1]


def cases(folder):
    os.environ["BURSTSR_HOME"] = str(folder / "home")  # `download` writes to the config
    yield "config", "show", ["config"]
    for count in (500, 5_000):
        archive = folder / f"zurich-{count}.zip"
        with zipfile.ZipFile(archive, "w") as file:
            for index in range(count):
                file.writestr(f"train/canon/{index}.jpg", os.urandom(100_000))
        work = ["download", "zurich", "--from", archive, "--out", folder / f"data-{count}", "--overwrite"]
        yield "download --from", f"{count:,} files, {count // 10} MB", work


def main():
    with tempfile.TemporaryDirectory() as home:
        scripts = str(Path(sys.executable).parent)
        env = os.environ | {"BURSTSR_HOME": home, "PATH": scripts + os.pathsep + os.environ["PATH"]}

        def timed(*command, **more):
            return seconds(
                lambda: subprocess.run(command, env=env | more, capture_output=True, check=True), 5
            )

        torch = timed(sys.executable, "-c", "import torch")
        burstsr = shutil.which("burstsr", path=scripts)
        times = {
            line: timed(burstsr, *line.split()) for line in ("--help", "config set datasets.a .", "config")
        }
        for line in ("burstsr infer --", "burstsr download "):
            asked = {"_BURSTSR_COMPLETE": "complete_zsh", "_TYPER_COMPLETE_ARGS": line}
            times[f"zsh Tab after '{line}'"] = timed(burstsr, **asked)
            if shutil.which("fish"):
                script = f"source {ROOT / 'completions/burstsr.fish'}; complete -C '{line}'"
                times[f"fish Tab after '{line}'"] = timed("fish", "--no-config", "-c", script)
    print(f"import torch: {torch * 1000:.0f} ms")
    for label, time in times.items():
        print(f"{label}: {time * 1000:.0f} ms, {time / torch:.2f}x (target 0.4x)")


if __name__ == "__main__":
    main()
