"""How long jobs tell their caller what is going on."""

import logging


class Reporter:
    """The library's default: no progress, notes go to the log, and the first bad item raises."""

    def start(self, label: str, total: float | None) -> None:
        """A phase of `total` units begins."""

    def advance(self, amount: float = 1) -> None:
        """Units of the current phase are done. Any thread may call this."""

    def note(self, text: str) -> None:
        logging.getLogger("burstsr").info(text)

    def fail(self, cause: Exception) -> None:
        """One item of a batch failed. If this returns, the other items go on."""
        raise cause


class NotesOf(Reporter):
    """For one item of a batch: its progress is not shown, and its notes carry its name."""

    def __init__(self, name: str, batch: Reporter):
        self.name, self.batch = name, batch

    def note(self, text: str) -> None:
        self.batch.note(f"{self.name}, {text}")


class CountingFailures(Reporter):
    """Passes everything on, for a job that must know whether a part of it has failed."""

    def __init__(self, reporter: Reporter):
        self.reporter, self.failures = reporter, 0

    def start(self, label: str, total: float | None) -> None:
        self.reporter.start(label, total)

    def advance(self, amount: float = 1) -> None:
        self.reporter.advance(amount)

    def note(self, text: str) -> None:
        self.reporter.note(text)

    def fail(self, cause: Exception) -> None:
        self.failures += 1
        self.reporter.fail(cause)


QUIET = Reporter()
