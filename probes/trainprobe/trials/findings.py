"""Findings about the workload and its data, collected by the engine during a probe."""

from trainprobe.engine.optimizers import schedule_free
from trainprobe.engine.schedules import ScheduleShape
from trainprobe.engine.trainer import Trainer
from trainprobe.engine.usage import Usage
from trainprobe.remote import on_ranks
from trainprobe.reporting.reporter import Reporter
from trainprobe.words import counted, some_of


def report_on_set_up(trainer: Trainer, schedule: ScheduleShape, out: Reporter) -> None:
    _report_on_data(trainer.usage, out)
    if trainer.examples.doubt and trainer.workload.count is None:
        out.finding(
            "warning",
            "batch_size_unclear",
            f"{trainer.examples.doubt} Every batch size here rests on that. If it is wrong, state "
            "the size in a DataLoader or in the factory's `batch_size`, or give `count`.",
        )
    if schedule.doubt:
        out.finding("warning", "scheduler_for_epochs", schedule.doubt)
    if on_ranks(schedule_free)(trainer.optimizers) and schedule.name == "cosine":
        out.finding(
            "warning",
            "schedule_free_with_decay",
            "The optimizer is schedule-free, but was probed under cosine decay, which is the "
            'default. Unless the real run decays too, set schedule="constant".',
        )
    if trainer.hooks.not_run:
        out.finding(
            "warning",
            "hooks_not_run",
            f"The module's {some_of(trainer.hooks.not_run)} did not run, since a probe has no "
            "Trainer. If that changes how it trains, probe the script that calls `fit` instead.",
        )


def _report_on_data(usage: Usage, out: Reporter) -> None:
    if bad := sorted(usage.bad_batches):
        out.finding(
            "warning",
            "non_finite_input",
            f"Skipped {counted(len(bad), 'batch', 'batches')} of `train` for holding NaN or "
            f"infinity (counting from 0: {some_of(bad)}). The real run would diverge at the "
            "first, so clean or mask those values.",
        )
    if empty := sorted(usage.empty_batches):
        out.finding(
            "note",
            "batches_without_loss",
            f"Skipped {counted(len(empty), 'batch', 'batches')} of `train` with nothing to learn "
            f"from (counting from 0: {some_of(empty)}): every label is masked, or the step "
            "returned None. The real run trains on past them, though it may log a NaN loss.",
        )
    if usage.evaluated_in_training_mode:
        out.finding(
            "note",
            "evaluated_in_training_mode",
            "The loss could not be computed in evaluation mode, so held-out batches were scored "
            "in training mode, with dropout and batch statistics. Give `score` to change that.",
        )
    if usage.ran_out_after:
        out.finding(
            "note",
            "data_ran_out",
            f"`train` ran out after {counted(usage.ran_out_after, 'batch', 'batches')}, "
            "which were then repeated. Pass a longer stream or a DataLoader for fresh ones.",
        )
