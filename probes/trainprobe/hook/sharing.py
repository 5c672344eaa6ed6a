"""Keeps a worker's job off the GPUs and ports of other jobs on the machine.

Scripts and launchers set CUDA_VISIBLE_DEVICES to indices, which CUDA counts over the whole machine.
Here they index the job's GPUs, as they would in a container that had only those.
"""

import os
from collections.abc import Callable
from typing import Any

from .patching import wrap

#: The UUIDs of the job's GPUs, separated by commas.
VARIABLE = "TRAINPROBE_JOB_GPUS"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_DEFAULT_PORTS = (29400, 29500)


def install() -> None:
    job_gpus = [uuid for uuid in os.environ[VARIABLE].split(",") if uuid]
    set_unmapped = os.environ.__setitem__

    def set_variable(setter: Callable[..., None], environ: Any, name: Any, value: Any) -> None:
        is_gpus = isinstance(value, str) and name == _VISIBLE
        setter(environ, name, map_to_job_gpus(job_gpus, value) if is_gpus else value)

    def delete_variable(delete: Callable[..., None], environ: Any, name: Any) -> None:
        delete(environ, name)
        if name == _VISIBLE:
            os.putenv(_VISIBLE, ",".join(job_gpus))  # CUDA reads this, and not `os.environ`

    def parse_for_deepspeed(parse: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        parsed = parse(*args, **kwargs)
        if not os.path.isfile(parsed.hostfile):
            parsed.master_port = _free_port(parsed.master_port)
            # DeepSpeed parses only indices. Each rank turns them back into UUIDs.
            visible = [each for each in os.environ.get(_VISIBLE, "").split(",") if each in job_gpus]
            set_unmapped(_VISIBLE, ",".join(str(job_gpus.index(each)) for each in visible))
        return parsed

    wrap("os:_Environ.__setitem__", set_variable)
    wrap("os:_Environ.__delitem__", delete_variable)
    wrap("deepspeed.launcher.runner:parse_args", parse_for_deepspeed)
    wrap("torch.distributed.launcher.api:launch_agent", _launch_on_free_port)
    os.environ[_VISIBLE] = os.environ.get(_VISIBLE, ",".join(job_gpus))


def map_to_job_gpus(job_gpus: list[str], requested: str) -> str:
    """Translate a value of CUDA_VISIBLE_DEVICES into UUIDs of the job's GPUs.

    >>> gpus = ["GPU-a1", "GPU-b2"]
    >>> [map_to_job_gpus(gpus, value) for value in ("1", "1,0", "GPU-b", "-1")]
    ['GPU-b2', 'GPU-b2,GPU-a1', 'GPU-b2', '']
    >>> [map_to_job_gpus(gpus, value) for value in ("3", "4,6", "0,1,2,3", "GPU-other")]
    ['GPU-b2', 'GPU-a1,GPU-b2', 'GPU-a1,GPU-b2', 'GPU-a1']
    >>> map_to_job_gpus([], "0")
    ''
    """
    chosen: list[str] = []
    for name in map(str.strip, requested.split(",") if job_gpus else ()):
        if name.isdecimal():
            chosen.append(job_gpus[int(name) % len(job_gpus)])
        elif name.startswith(("GPU-", "MIG-")):
            chosen.append(next((uuid for uuid in job_gpus if uuid.startswith(name)), job_gpus[0]))
        else:
            break  # as CUDA does
    return ",".join(chosen if len(set(chosen)) == len(chosen) else job_gpus[: len(chosen)])


def _launch_on_free_port(launch: Callable[..., Any], config: Any, *args: Any, **kwargs: Any) -> Any:
    """Give torchrun or Accelerate a free port, unless other machines need to know the port."""
    if config.max_nodes == 1 and config.rdzv_backend in ("static", "c10d"):
        host, _, port = config.rdzv_endpoint.rpartition(":")
        if not port.isdecimal():
            host, port = config.rdzv_endpoint or "localhost", str(_DEFAULT_PORTS[0])
        config.rdzv_endpoint = f"{host}:{int(port) and _free_port(int(port))}"
    return launch(config, *args, **kwargs)


def _free_port(port: int) -> int:
    """Return `port`, or a free one if it is taken or is a launcher's default."""
    import socket

    with socket.socket() as listener:
        try:
            listener.bind(("", 0 if port in _DEFAULT_PORTS else port))
        except OSError:
            listener.bind(("", 0))
        return int(listener.getsockname()[1])
