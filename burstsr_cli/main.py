"""The program: runs the app, and turns errors and Ctrl-C into a message and an exit code.

It imports next to nothing until it has taken charge of Ctrl-C.
"""

import _thread
import atexit
import gc
import io
import os
import signal
import sys
import threading
from types import FrameType

INTERRUPTED = 130
# Any import, as numpy and torch start up within one, and pydantic's compiled core.
FRAGILE = ("importlib._bootstrap", "_frozen_importlib", "pydantic")
RETRY_SECONDS = 0.02


def interrupt_soon() -> None:
    timer = threading.Timer(RETRY_SECONDS, _thread.interrupt_main)
    timer.daemon = True
    timer.start()


def interrupt(_signal: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt, but not where a library would turn it into a crash."""
    while frame and not str(frame.f_globals.get("__name__")).startswith(FRAGILE):
        frame = frame.f_back
    if frame is None:
        raise KeyboardInterrupt
    interrupt_soon()


def unraisable(problem: "sys.UnraisableHookArgs") -> None:
    """Python drops what a finaliser raises, so a Ctrl-C that struck in one has to strike again."""
    if problem.exc_type is KeyboardInterrupt:
        interrupt_soon()
    else:
        sys.__unraisablehook__(problem)


def prepare_process() -> None:
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)  # clean up after a kill as after Ctrl-C
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = unraisable
    # Importing torch makes a million objects that live on. Sweeping them at start and exit takes 0.25 s.
    gc.set_threshold(50_000, 100)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # our own messages name the file and the cause
    if os.access("/sys/kernel/mm/transparent_hugepage", os.F_OK):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # spares torch most page faults on large tensors
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot hold every name


def run_app() -> None:
    from burstsr_cli import terminal
    from burstsr_cli.app import app
    from burstsr_cli.engine.errors import BurstsrError, UsageError, describe, is_out_of_memory
    from burstsr_cli.engine.runtime.heap import keep_freed_memory

    keep_freed_memory()
    try:
        with terminal.logged_notes():
            app(prog_name="burstsr")
    except (BurstsrError, OSError) as error:
        terminal.error(describe(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        terminal.error("out of memory; try a smaller job, or --device cpu after a GPU")
        sys.exit(1)


def main() -> None:
    try:
        prepare_process()
        run_app()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
