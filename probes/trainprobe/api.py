"""`run`, the library's entry point."""

import os
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

from trainprobe.errors import OptionError, ProbeError
from trainprobe.options import MAX_SEED, Probe
from trainprobe.options.tune import Tune
from trainprobe.reporting.events import AnyEvent
from trainprobe.reporting.report import Report
from trainprobe.workloads.script import Script, as_script
from trainprobe.workloads.workload import Workload

Described = Workload | Mapping[str, Any]
Target = Described | Callable[..., Described] | Script | str | os.PathLike[str]


def run(
    workload: Target,
    probe: Probe,
    *,
    seed: int = 0,
    params: Mapping[str, Any] | None = None,
    device: str = "auto",
    cache: bool | str | os.PathLike[str] = False,
    on_event: Callable[[AnyEvent], None] | None = None,
) -> Report:
    """Run a probe on a workload or a script, and leave the caller's objects as they were.

    A workload is trained in this process, and a script in a child process.

    Args:
        workload: A `Workload` or a dict of its keys, a factory that returns one,
            `"file.py[:factory]"`, the name of a built-in example, or a `Script`. A file with no
            factory is treated as a script. For a full command, use `Script.from_command`.
        probe: The probe to run, with its options, such as `tp.LrSearch(budget=2)`.
        seed: Seeds the factory, the order of the data and the model's random draws.
        params: Keyword arguments for the factory.
        device: Where to train. `"auto"` leaves a model that is already on an accelerator there, and
            otherwise prefers CUDA, then MPS, then the CPU.
        cache: `True` or a folder, to keep warm-ups and trials for later calls.
        on_event: Called with each event as it happens. It may raise to stop the probe.

    Returns:
        The report, with the probe's values, findings, series and charts.

    Raises:
        OptionError: If an argument or one of the probe's options has an unusable value.
        WorkloadError: If the workload cannot be found, or cannot be trained as described.

    Example:
        >>> import trainprobe as tp
        >>> report = tp.run("fashion", tp.LrRange(), params={"width": 8})
        >>> 1e-4 < report.values["lr"] < 1
        True
    """
    if not isinstance(probe, Probe):
        raise OptionError(f"`probe` must be a probe such as tp.LrRange(), but it is {probe!r}.")
    if not isinstance(seed, int) or not 0 <= seed <= MAX_SEED:
        raise OptionError(f"`seed` must be a whole number from 0 to {MAX_SEED}, not {seed!r}.")

    if not find_spec("trainprobe.session"):
        raise ProbeError("Only trainprobe's client is installed. To run probes, install it all.")

    from trainprobe.caching.store import Cache
    from trainprobe.commands.session import execute_script
    from trainprobe.session import execute
    from trainprobe.tuning.training.local import execute_study
    from trainprobe.workspace.caches import forget_caches

    report = Report()

    def emit(event: AnyEvent) -> None:
        report.add(event)
        if on_event:
            on_event(event)

    store = Cache(None if cache is True else cache) if cache else None
    params = dict(params or {})
    try:
        if isinstance(probe, Tune):
            execute_study(workload, probe, params, seed=seed, device=device, cache=store, emit=emit)
        elif script := as_script(workload):
            execute_script(script, probe, params, seed=seed, device=device, cache=store, emit=emit)
        else:
            execute(workload, probe, params, seed=seed, device=device, cache=store, emit=emit)
    finally:
        forget_caches()
    return report
