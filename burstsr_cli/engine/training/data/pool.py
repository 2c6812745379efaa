"""Training on more files than memory holds: a window that slides along an endless shuffle of them."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from typing import Generic, TypeVar

import numpy as np

from burstsr_cli.engine.errors import BurstsrError, describe
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.devices import process_rank
from burstsr_cli.engine.runtime.parallel import cores
from burstsr_cli.engine.training.recipe import Recipe

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")

USES = 8  # examples made from each load, on average
FIRST_LOADS = 32
STEPS_AHEAD = 8
VALIDATION_SHARE = 0.05


def set_aside(
    groups: dict[str, list[Item]], load: Callable[[Item], Loaded], most: int, reporter: Reporter
) -> tuple[list[Item], list[Loaded]]:
    """The items to train on, and one loaded item from each of a few whole groups, to validate on.

    The choice follows from the groups' names, so every run on this data sets the same ones aside.
    """
    names = sorted(groups, key=lambda name: zlib.crc32(ascii(name).encode()))
    wanted = min(most, max(1, int(len(names) * VALIDATION_SHARE)))

    def readable() -> Iterator[tuple[int, Loaded]]:
        for index, name in enumerate(names):
            for item in list(groups[name]):
                try:
                    yield index, load(item)
                    break
                except (BurstsrError, OSError) as error:
                    reporter.note(f"skipped {describe(error)}")
                    groups[name].remove(item)

    found = list(islice(readable(), wanted + 1))  # one more, to be sure of one to train on
    if len(found) < 2:
        raise BurstsrError(
            f"training needs two readable photos or scenes, one to validate on, and found {len(found)}"
        )
    *held, (first_trained, _) = found
    return [item for name in names[first_trained:] for item in groups[name]], [loaded for _, loaded in held]


class Pool(Generic[Item, Loaded]):
    """What a step draws follows from the seed, the process and the step, whatever the threads' pace.

    An item that cannot be read is named once, and the next in the shuffle stands in for it.
    """

    def __init__(
        self,
        items: Sequence[Item],
        load: Callable[[Item, np.random.Generator], Loaded],
        window: int,
        recipe: Recipe,
        reporter: Reporter,
    ):
        self.items, self.load, self.batch, self.reporter = items, load, recipe.batch, reporter
        self.window = max(window, recipe.batch)
        self.key = (recipe.seed, process_rank()[0])
        self.order = lru_cache(4)(
            lambda epoch: np.random.default_rng([*self.key, epoch, 0]).permutation(len(items))
        )
        self.threads = ThreadPoolExecutor(cores())
        self.loads: dict[int, Future[Loaded]] = {}
        self.failed: dict[int, Exception] = {}

    def fetch(self, number: int) -> Loaded:
        epoch, place = divmod(number, len(self.items))
        for offset in range(len(self.items)):
            index = self.order(epoch)[(place + offset) % len(self.items)]
            if index not in self.failed:
                try:
                    return self.load(self.items[index], np.random.default_rng([*self.key, number, 1]))
                except (BurstsrError, OSError) as error:
                    if self.failed.setdefault(index, error) is error:
                        self.reporter.note(f"skipped {describe(error)}")
        raise BurstsrError("none of the training files can be read any more")

    def end(self, step: int) -> int:
        return max(FIRST_LOADS, self.batch) + math.ceil(step * self.batch / USES)

    def draw(self, step: int, rng: np.random.Generator) -> list[Loaded]:
        """A batch's worth of loaded items."""
        first, end = max(0, self.end(step) - self.window), self.end(step)
        self.loads = {
            number: self.loads.get(number) or self.threads.submit(self.fetch, number)
            for number in range(first, self.end(step + STEPS_AHEAD))
        }
        return [self.loads[first + n].result() for n in rng.choice(end - first, self.batch, replace=False)]
