"""The training loop. Each step's randomness follows from (seed, process, step), so resuming is exact."""

import math
import time
from itertools import chain

import numpy as np
import torch

from burstsr_cli.engine.errors import BurstsrError
from burstsr_cli.engine.runtime.devices import process_rank
from burstsr_cli.engine.storage.model_files import read_model
from burstsr_cli.engine.training.optimiser import Optimiser
from burstsr_cli.engine.training.processes import is_writer, mean_over_processes
from burstsr_cli.engine.training.run_folder import Progress, RunFolder
from burstsr_cli.engine.training.step import make_step
from burstsr_cli.engine.training.task import Batch, Task

SAVE_SECONDS = 60  # and more often at the start
LOG_ROWS = 1000  # at most about this many, whatever the budget
MIN_STEPS_BETWEEN_VALIDATIONS = 10
CUDA_STEPS_BETWEEN_CHECKS = 10  # reading the loss makes the host wait for the GPU


def crosses(before: float, now: float, parts: int) -> bool:
    """Whether going from one share of the budget to another enters a new one of its equal `parts`."""
    return now == 1 or int(now * parts + 1e-9) > int(before * parts + 1e-9)


class Loop:
    def __init__(self, task: Task, run: RunFolder):
        self.task, self.run, self.recipe, self.device = task, run, task.recipe, task.setup.device
        self.optimiser = Optimiser(task)
        self.progress = run.restore(task, self.optimiser) if run.state.exists() else Progress()
        self.take_step = make_step(task, self.optimiser)
        self.batch: Batch = ()

    def spent(self) -> float:
        """The share of the budget that is gone."""
        steps, minutes = self.recipe.steps or math.inf, self.recipe.minutes or math.inf
        return min(1, max(self.progress.step / steps, self.progress.seconds / 60 / minutes))

    def draw(self, number: int) -> Batch:
        """The run's batch of this number, on the device."""
        key = [self.recipe.seed, process_rank()[0], number]
        seeds = np.random.SeedSequence(key).generate_state(2).tolist()
        torch.default_generator.manual_seed(seeds[0])  # for dropout
        batch = self.task.batch(number, torch.Generator(self.device).manual_seed(seeds[1]))
        return tuple(tensor.to(self.device, non_blocking=True) for tensor in batch)

    def advance(self) -> tuple[float, torch.Tensor]:
        """Take one step. Returns its rate and its loss."""
        step, count = self.progress.step, self.recipe.accumulate
        batches = [self.draw(step * count + index) for index in range(count)]
        self.batch = batches[-1]
        rate = self.optimiser.set_rate(step, self.spent())
        self.progress.step += 1
        return rate, self.take_step(tuple(chain.from_iterable(batches)))

    def require_finite(self, value: float) -> None:
        if not math.isfinite(value):
            kept = f"; the last good checkpoint is {self.run.last}" if self.run.last.exists() else ""
            raise BurstsrError(
                f"the loss stopped being finite by step {self.progress.step}{kept}. "
                "Try a new run with a lower --rate"
            )

    def validate(self) -> None:
        """Score the model on the log's last row, and keep it if it is the best so far."""
        task, progress = self.task, self.progress
        self.require_finite(score := task.validate())
        step, seconds, rate, loss, _ = progress.log[-1]
        progress.log[-1] = (step, seconds, rate, loss, round(score, 5))
        if progress.best is None or (score > progress.best) == task.higher_is_better:
            progress.best, progress.best_step = score, step
            self.run.save_model(self.run.best, task)
        if (picture := task.sample()) is not None:
            self.run.save_sample(step, picture)
        self.run.save_curves(progress, task.metric)
        trained = "as it starts" if loss is None else f"{seconds:.0f} s: loss {loss:.4g}"
        task.setup.reporter.note(f"step {step}, {trained}, {task.metric} {score:.4g}")

    @torch.no_grad()
    def save(self, validate: bool) -> None:
        """The last update may have ruined the model, so it must give a finite result before it is kept."""
        if validate:
            self.progress.validated_step = self.progress.step
        if not is_writer():
            return
        self.task.model.eval()
        if validate:
            self.validate()
        else:
            self.require_finite(
                self.task.loss(tuple(t[: self.task.examples_at_once] for t in self.batch)).item()
            )
        self.task.model.train()
        self.run.save(self.task, self.optimiser, self.progress)

    @torch.no_grad()
    def score_best_again(self) -> None:
        """On today's validation data, so that what follows is compared with it fairly."""
        model = self.task.model
        current = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        read_model(self.run.best, self.task.kind).load_into(model).eval()
        self.progress.best = self.task.validate()
        model.load_state_dict(current)

    def fit(self) -> Progress:
        progress, reporter = self.progress, self.task.setup.reporter
        stride = CUDA_STEPS_BETWEEN_CHECKS if self.device.type == "cuda" else 1
        if self.run.scores_are_stale and progress.best is not None and is_writer():
            self.score_best_again()
        self.task.model.train()
        if not progress.log and self.task.starts_trained():
            progress.log.append((0, 0.0, None, None, None))  # the best is then never worse than the start
            self.save(validate=True)
        reporter.start("training", 1)
        reporter.advance(before := self.spent())
        began, saved_at = time.monotonic() - progress.seconds, progress.seconds
        losses: list[float] = []
        while before < 1:
            count = min(stride, (self.recipe.steps or progress.step + stride) - progress.step)
            totals = torch.zeros(2, device=self.device)
            for _ in range(count):
                rate, loss = self.advance()
                totals[0] += loss / count
            totals[1] = time.monotonic() - began
            mean_loss, progress.seconds = mean_over_processes(totals).tolist()
            self.require_finite(mean_loss)
            losses.append(mean_loss)

            now = self.spent()
            rested = progress.step - progress.validated_step >= MIN_STEPS_BETWEEN_VALIDATIONS
            validate = now < 1 and rested and crosses(before, now, self.recipe.validations)
            save = validate or (now < 1 and progress.seconds - saved_at >= min(SAVE_SECONDS, saved_at / 2))
            if save or crosses(before, now, LOG_ROWS):
                row = (round(progress.seconds, 2), float(f"{rate:.4g}"), float(f"{np.mean(losses):.6g}"))
                progress.log.append((progress.step, *row, None))
                losses.clear()
            if save:
                self.save(validate)
                saved_at = progress.seconds
            reporter.advance(now - before)
            before = now
        if progress.validated_step < progress.step:
            self.save(validate=True)
        return progress
