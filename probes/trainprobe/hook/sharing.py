"""Keeps a worker's job off the GPUs and ports of the jobs beside it.

Scripts and launchers set CUDA_VISIBLE_DEVICES to numbers, which CUDA counts over the whole
machine. Here they count over the job's own GPUs, as in a container that has only those.
"""

import os
from collections.abc import Callable
from typing import Any

from .patching import wrap

#: The UUIDs of the job's GPUs, with commas.
VARIABLE = "TRAINPROBE_JOB_GPUS"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_DEFAULT_PORTS = (29400, 29500)


def install() -> None:
    own = [uuid for uuid in os.environ[VARIABLE].split(",") if uuid]
    set_unchanged = os.environ.__setitem__

    def set_variable(set_it: Callable[..., None], environ: Any, name: Any, value: Any) -> None:
        is_gpus = isinstance(value, str) and name == _VISIBLE
        set_it(environ, name, among(own, value) if is_gpus else value)

    def delete_variable(delete: Callable[..., None], environ: Any, name: Any) -> None:
        delete(environ, name)
        if name == _VISIBLE:
            os.putenv(_VISIBLE, ",".join(own))  # CUDA reads this, and not `os.environ`

    def parse_for_deepspeed(parse: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        parsed = parse(*args, **kwargs)
        if not os.path.isfile(parsed.hostfile):
            parsed.master_port = _unshared(parsed.master_port)
            # It can parse only numbers. Each rank turns them back into UUIDs.
            visible = [each for each in os.environ.get(_VISIBLE, "").split(",") if each in own]
            set_unchanged(_VISIBLE, ",".join(str(own.index(each)) for each in visible))
        return parsed

    wrap("os:_Environ.__setitem__", set_variable)
    wrap("os:_Environ.__delitem__", delete_variable)
    wrap("deepspeed.launcher.runner:parse_args", parse_for_deepspeed)
    wrap("torch.distributed.launcher.api:launch_agent", _launch_on_own_port)
    os.environ[_VISIBLE] = os.environ.get(_VISIBLE, ",".join(own))


def among(own: list[str], asked: str) -> str:
    """As many of the job's GPUs as a value of CUDA_VISIBLE_DEVICES asks for.

    >>> own = ["GPU-a1", "GPU-b2"]
    >>> among(own, "1"), among(own, "1,0"), among(own, "GPU-b"), among(own, "-1"), among([], "0")
    ('GPU-b2', 'GPU-b2,GPU-a1', 'GPU-b2', '', '')
    >>> among(own, "3"), among(own, "4,6"), among(own, "0,1,2,3"), among(own, "GPU-other")
    ('GPU-b2', 'GPU-a1,GPU-b2', 'GPU-a1,GPU-b2', 'GPU-a1')
    """
    chosen: list[str] = []
    for name in map(str.strip, asked.split(",") if own else ()):
        if name.isdecimal():
            chosen.append(own[int(name) % len(own)])
        elif name.startswith(("GPU-", "MIG-")):
            chosen.append(next((uuid for uuid in own if uuid.startswith(name)), own[0]))
        else:
            break  # as CUDA does
    return ",".join(chosen if len(set(chosen)) == len(chosen) else own[: len(chosen)])


def _launch_on_own_port(launch: Callable[..., Any], config: Any, *args: Any, **kwargs: Any) -> Any:
    """For torchrun and Accelerate. Across machines, the others must know the port."""
    if config.max_nodes == 1 and config.rdzv_backend in ("static", "c10d"):
        host, _, port = config.rdzv_endpoint.rpartition(":")
        if not port.isdecimal():
            host, port = config.rdzv_endpoint or "localhost", str(_DEFAULT_PORTS[0])
        config.rdzv_endpoint = f"{host}:{int(port) and _unshared(int(port))}"
    return launch(config, *args, **kwargs)


def _unshared(port: int) -> int:
    """A free one in place of a launcher's default, or of one that is taken."""
    import socket

    with socket.socket() as trial:
        try:
            trial.bind(("", 0 if port in _DEFAULT_PORTS else port))
        except OSError:
            trial.bind(("", 0))
        return int(trial.getsockname()[1])
