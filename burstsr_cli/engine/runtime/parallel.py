"""Work on threads: OpenCV, LibRaw, numpy and torch all release the interpreter while they compute."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from burstsr_cli.engine.errors import BurstsrError, UsageError
from burstsr_cli.engine.reporting import Reporter

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None, ahead: int = 2
) -> Iterator[Result]:
    """`map` on threads, in order. Each runs only so many items `ahead`, so memory stays bounded."""
    workers = workers or cores()
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) >= ahead * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def attempt(work: Callable[[Item], Result]) -> Callable[[Item], Result | Exception]:
    """`work`, but returning the error that a bad item causes."""

    def guarded(item: Item) -> Result | Exception:
        try:
            return work(item)
        except (BurstsrError, OSError) as error:
            return error

    return guarded


def run_batch(
    label: str | None,
    work: Callable[[Item], Result],
    items: Sequence[Item],
    reporter: Reporter,
    workers: int | None = None,
) -> Iterator[tuple[Item, Result]]:
    """`successes` of `work` on threads. One worker is the calling thread itself, which Ctrl-C can stop."""
    outcomes = map(attempt(work), items) if workers == 1 else thread_map(attempt(work), items, workers)
    return successes(label, items, outcomes, reporter)


def successes(
    label: str | None, items: Sequence[Item], outcomes: Iterable[Result | Exception], reporter: Reporter
) -> Iterator[tuple[Item, Result]]:
    """The batch loop: yield each item with its outcome, in order. An error goes to `reporter.fail` instead.

    Progress shows under `label`; give None if each item shows its own. Options that do not fit the only
    item are bad usage, and not a bad item, so that error is raised.
    """
    if label:
        reporter.start(label, len(items))
    for outcome, item in zip(outcomes, items):
        if label:
            reporter.advance()
        if isinstance(outcome, UsageError) and len(items) == 1:
            raise outcome
        if isinstance(outcome, Exception):
            reporter.fail(outcome)
        else:
            yield item, outcome
