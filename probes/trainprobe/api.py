"""`run`, the library's front door."""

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
    """Probe a workload in this process, and leave its objects exactly as they were.

    `workload` is a workload, a factory of one, `"file.py[:factory]"`, a built-in example's name
    or a `Script`; a file with no factory is taken for a script, and `Script.from_command` takes a
    whole command. A script runs in a child process. `params` are the factory's
    keyword arguments. `device="auto"` keeps a model that is on an accelerator there, and
    otherwise takes CUDA, then MPS, then the CPU. `cache` is `True` or a folder, to keep warm-ups
    and trials for later calls. `on_event` hears each event as it happens, and may raise to stop
    the probe.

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
