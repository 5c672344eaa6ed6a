"""One probe of a command: make it a workload, run the probe, and answer with a command."""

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
from trainprobe.commands.inspecting import inspected
from trainprobe.commands.process import started
from trainprobe.errors import OptionError, WorkloadError
from trainprobe.loop.flags import Flag
from trainprobe.loop.real_run import LoopIsSpent, RealRun
from trainprobe.options import Probe
from trainprobe.options.checkup import Checkup
from trainprobe.reporting import events
from trainprobe.session import Work, execute
from trainprobe.trials.context import ProbeContext
from trainprobe.workloads.script import Script
from trainprobe.workloads.workload import Workload

# The probes that do not go by the loss.
_FOR_ANY_LOSS = ("diagnose", "batch-fit", "check")
_WANTS_A_LAUNCHER = re.compile(
    r"KeyError: '(LOCAL_RANK|RANK|WORLD_SIZE)'|environment variable \w+ expected"
)
_WORLD_OF_ONE = ("python", "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "1")


@dataclass(kw_only=True)
class OpenScript:
    script: Script
    seed: int
    run: RealRun
    flags: list[Flag]
    other_flags: list[Flag]
    config_files: list[str]
    findings: list[events.Finding]
    #: It lives in the ranks, for as long as the script is open.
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

    def informed(self, context: ProbeContext, probe: Probe) -> ProbeContext:
        """With what is known of the script. Its finished runs and its command say nothing of a
        probe that starts elsewhere, or has other settings."""
        context = replace(context, known=self.findings)
        if probe.checkpoint or probe.after_steps or probe.batch_size:
            return context
        finished = finished_runs.of_same_command(self.script, self.run, self.flags)
        return replace(
            context,
            finished_runs=finished if probe.weight_decay is None else (),
            exec_command=self.adviser(weight_decay=probe.weight_decay).exec_command,
        )

    def refuse_if_adversarial(self, probe: Probe) -> None:
        for finding in self.findings:
            if finding.code == "script_adversarial" and probe.kind not in _FOR_ANY_LOSS:
                raise WorkloadError(finding.message)


@contextmanager
def open_script(
    script: Script, params: dict[str, Any], *, seed: int, device: str
) -> Iterator[OpenScript]:
    if params:
        raise OptionError(
            f"{script.path} is probed as a script, which takes no param `{min(params)}`. Give it "
            "its own arguments, after `--`; or define `def workload():` in it."
        )
    with ExitStack() as stack:
        try:
            found = stack.enter_context(inspected(script, seed, quiet=False))
        except WorkloadError as error:
            if not (_WANTS_A_LAUNCHER.search(str(error)) and script.words[0] == "python"):
                raise
            script = replace(script, launcher=(*_WORLD_OF_ONE, *["-m"] * bool(script.module)))
            found = stack.enter_context(inspected(script, seed, quiet=False))
        run = found.run
        try:
            run = found.prepare(run)
        except LoopIsSpent:  # the dry run has used up a generator of its batches
            stack.close()
            found = stack.enter_context(started(script, seed, "none", quiet=True)).root()
            run = found.prepare(run)
        findings = [events.Finding(**note._asdict()) for note in run.notes]
        workload, own = found.workload, found.device()
        workload.data_version = "\n".join([script.command, *(text for _, text in script.replaced)])
        if device != "auto" and device.partition(":")[0] != own.partition(":")[0]:
            message = (
                f"The script chose to train on {own}, so it was probed there, not on {device}."
            )
            findings.append(events.Finding(code="script_device", severity="note", message=message))
        yield OpenScript(
            script=script,
            seed=seed,
            run=run,
            flags=found.flags,
            other_flags=found.finder.others,
            config_files=found.finder.config_files,
            findings=findings,
            workload=workload,
        )


class KeptOpen:
    """The script that a study's last trial used, for the next trial to use if it can."""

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
    """The recipe is held back until the command has been ended, and the advised one proved."""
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
            # The rate must be right for the command, which could not change the batch size.
            probe = probe.model_copy(update={"keep_batch_size": True})
        execute(
            opened.workload,
            probe,
            {},
            seed=seed,
            device="auto",
            cache=cache,
            emit=relayed(opened, hold_back),
            project=script.project(),
            work=lambda probe, context: work(probe, opened.informed(context, probe)),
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


def relayed(
    opened: OpenScript, emit: Callable[[events.AnyEvent], None]
) -> Callable[[events.AnyEvent], None]:
    """Adds what was found in the script to a probe's events."""

    def relay(event: events.AnyEvent) -> None:
        if not isinstance(event, events.Started):
            emit(event)
            return
        run = opened.run
        found = {"schedule": run.schedule, "clip": run.clip, "precision": run.precision}
        workload = {"command": opened.script.command} | event.workload | found
        emit(event.model_copy(update={"workload": workload}))
        for finding in opened.findings:
            emit(finding)

    return relay
