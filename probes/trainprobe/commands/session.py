"""Probing a command: open it as a workload, run the probe, and give the advice as a command."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from trainprobe import probes
from trainprobe.caching.store import Cache
from trainprobe.commands import finished_runs
from trainprobe.commands.advice import Adviser
from trainprobe.commands.flags import batch_flag
from trainprobe.commands.inspecting import inspect_command
from trainprobe.commands.process import start_command
from trainprobe.errors import OptionError, WorkloadError
from trainprobe.loop.flags import Flag
from trainprobe.loop.real_run import LoopExhaustedError, RealRun
from trainprobe.options import Probe
from trainprobe.options.checkup import Checkup
from trainprobe.reporting import events
from trainprobe.session import Work, execute
from trainprobe.trials.context import ProbeContext
from trainprobe.workloads.script import Script
from trainprobe.workloads.workload import Workload

# The probes whose answers do not depend on a lower loss being better.
_FOR_ANY_LOSS = ("diagnose", "batch-fit", "check")
_WANTS_A_LAUNCHER = re.compile(
    r"KeyError: '(LOCAL_RANK|RANK|WORLD_SIZE)'|environment variable \w+ expected"
)
_SINGLE_RANK_LAUNCHER = (
    "python",
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--nproc-per-node",
    "1",
)


@dataclass(kw_only=True)
class OpenScript:
    """A command that is running and ready for a probe's calls, and what is known about it."""

    script: Script
    seed: int
    run: RealRun
    flags: list[Flag]
    other_flags: list[Flag]
    config_files: list[str]
    findings: list[events.Finding]
    #: A handle to the workload in the ranks. It is valid for as long as the script is open.
    workload: Workload

    def adviser(self, *, weight_decay: float | None) -> Adviser:
        return Adviser(
            script=self.script,
            seed=self.seed,
            run=self.run,
            flags=self.flags,
            config_files=self.config_files,
            weight_decay=weight_decay,
        )

    def extend_context(self, context: ProbeContext, probe: Probe) -> ProbeContext:
        """Return the context with the script's findings, finished runs and `exec` command.

        The last two are left out for a probe that starts from other weights or has another batch
        size, since they would describe a different run.
        """
        context = replace(context, prior_findings=self.findings)
        if probe.checkpoint or probe.after_steps or probe.batch_size:
            return context
        finished = finished_runs.of_same_command(self.script, self.run, self.flags)
        return replace(
            context,
            finished_runs=finished if probe.weight_decay is None else (),
            exec_command=self.adviser(weight_decay=probe.weight_decay).exec_command,
        )

    @property
    def command_and_configs(self) -> str:
        """What sets this start of the script apart from others, for the cache's key."""
        return "\n".join([self.script.command, *(text for _, text in self.script.replaced)])

    def refuse_if_adversarial(self, probe: Probe) -> None:
        for finding in self.findings:
            if finding.code == "script_adversarial" and probe.kind not in _FOR_ANY_LOSS:
                raise WorkloadError(finding.message)


@contextmanager
def open_script(
    script: Script, params: dict[str, Any], *, seed: int, device: str
) -> Iterator[OpenScript]:
    """Start and inspect the command, and keep it running until the block ends.

    A script that turns out to need torchrun is started again under it, with one rank.
    """
    if params:
        raise OptionError(
            f"{script.path} is probed as a script, which takes no param `{min(params)}`. Give it "
            "its own arguments, after `--`; or define `def workload():` in it."
        )
    with ExitStack() as stack:
        try:
            inspection = stack.enter_context(inspect_command(script, seed, quiet=False))
        except WorkloadError as error:
            if not (_WANTS_A_LAUNCHER.search(str(error)) and script.words[0] == "python"):
                raise
            launcher = (*_SINGLE_RANK_LAUNCHER, "-m") if script.module else _SINGLE_RANK_LAUNCHER
            script = replace(script, launcher=launcher)
            inspection = stack.enter_context(inspect_command(script, seed, quiet=False))
        run = inspection.run
        try:
            run = inspection.prepare(run)
        except LoopExhaustedError:  # the dry run has used up a generator of its batches
            stack.close()
            inspection = stack.enter_context(start_command(script, seed, "none", quiet=True)).root()
            run = inspection.prepare(run)
        findings = [events.Finding(**note._asdict()) for note in run.notes]
        workload, script_device = inspection.workload, inspection.device()
        if device != "auto" and device.partition(":")[0] != script_device.partition(":")[0]:
            message = (
                f"The script chose to train on {script_device}, so it was probed there, not on "
                f"{device}."
            )
            findings.append(events.Finding(code="script_device", severity="note", message=message))
        yield OpenScript(
            script=script,
            seed=seed,
            run=run,
            flags=inspection.flags,
            other_flags=inspection.finder.others,
            config_files=inspection.finder.config_files,
            findings=findings,
            workload=workload,
        )


class ScriptCache:
    """Keeps the script of a study's last trial running, so that the next trial can reuse it."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._kept: tuple[Script, int, OpenScript] | None = None

    @contextmanager
    def open(
        self, script: Script, params: dict[str, Any], *, seed: int, device: str
    ) -> Iterator[OpenScript]:
        try:
            if self._kept is None or self._kept[:2] != (script, seed):
                self.close()
                opened = open_script(script, params, seed=seed, device=device)
                self._kept = script, seed, self._stack.enter_context(opened)
            yield self._kept[2]
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._kept = None
        self._stack.close()


def execute_script(
    script: Script,
    probe: Probe,
    params: dict[str, Any],
    *,
    seed: int,
    device: str,
    cache: Cache | None,
    emit: Callable[[events.AnyEvent], None],
    work: Work = probes.run,
) -> None:
    """Run a probe on a command, and emit its events.

    The recipe is held back until the command has been stopped and the advised one has been tried.
    """
    began = time.perf_counter()
    held: list[events.Recipe | events.Finished] = []

    def hold_back(event: events.AnyEvent) -> None:
        if isinstance(event, events.Recipe | events.Finished):
            held.append(event)
        else:
            emit(event)

    with open_script(script, params, seed=seed, device=device) as opened:
        opened.refuse_if_adversarial(probe)
        if isinstance(probe, Checkup) and not batch_flag(opened.run, opened.flags):
            # The advised command cannot change the batch size, so tune the learning rate for this
            # one.
            probe = probe.model_copy(update={"keep_batch_size": True})
        execute(
            opened.workload,
            probe,
            {},
            seed=seed,
            device="auto",
            cache=cache,
            emit=with_script_details(opened, hold_back),
            project=script.project(),
            command=opened.command_and_configs,
            work=lambda probe, context: work(probe, opened.extend_context(context, probe)),
        )
    for event in held:
        if isinstance(event, events.Recipe):
            emit(events.Progress(done=0, total=1, label="Trying the advised command"))
            recipe, findings = opened.adviser(weight_decay=probe.weight_decay).advise(event)
            for finding in findings:
                emit(finding)
            emit(recipe)
        else:
            cost = event.cost.model_copy(update={"seconds": time.perf_counter() - began})
            emit(events.Finished(cost=cost))


def with_script_details(
    opened: OpenScript, emit: Callable[[events.AnyEvent], None]
) -> Callable[[events.AnyEvent], None]:
    """Wrap `emit`, to add the script's settings and findings when the probe starts."""

    def relay(event: events.AnyEvent) -> None:
        if not isinstance(event, events.Started):
            emit(event)
            return
        run = opened.run
        settings = {"schedule": run.schedule, "clip": run.clip, "precision": run.precision}
        workload = {"command": opened.script.command} | event.workload | settings
        emit(event.model_copy(update={"workload": workload}))
        for finding in opened.findings:
            emit(finding)

    return relay
