"""`burstsr demo`"""

from pathlib import Path
from typing import Annotated

import typer

from burstsr_cli import terminal
from burstsr_cli.commands.options import Device, Overwrite


def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to fill.")] = Path("burstsr-demo"),
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """See the main job: simulate a noisy RAW burst, merge it, and score it. Works offline.

    Example: burstsr demo --out demo/
    """
    from burstsr_cli.engine.burst.jobs.demo import MERGED, PICTURE, run_demo

    with terminal.progress() as reporter:
        scores = run_demo(out, device, overwrite, reporter)
    rows = [(name, f"{score.psnr:.2f}", f"{score.ssim:.4f}") for name, score in scores.items()]
    terminal.print_table(("", "PSNR (dB)", "SSIM"), rows)
    terminal.say(f"Look at {out / PICTURE}, or open {out / MERGED} in a RAW converter.")
    terminal.say("Then try your own: burstsr infer shots/ --out merged.dng")
