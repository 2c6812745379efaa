"""Work on threads: OpenCV, LibRaw, numpy and torch all release the interpreter while they compute."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from burstsr_cli.engine.errors import BurstsrError
from burstsr_cli.engine.reporting import Reporter

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`map` on threads, in order. It runs only a little ahead of its consumer, so memory stays bounded."""
    workers = workers or cores()
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) >= 2 * workers:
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
    label: str,
    work: Callable[[Item], Result],
    items: Sequence[Item],
    reporter: Reporter,
    workers: int | None = None,
) -> Iterator[tuple[Item, Result]]:
    """Yield each item with its result, in order. A bad item goes to `reporter.fail` instead."""
    reporter.start(label, len(items))
    for outcome, item in zip(thread_map(attempt(work), items, workers), items):
        reporter.advance()
        if isinstance(outcome, Exception):
            reporter.fail(outcome)
        else:
            yield item, outcome
