"""Keeping a script from changing this process, and from speaking to the world outside."""

import atexit
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn
from unittest.mock import MagicMock

import torch

from trainprobe.errors import WorkloadError
from trainprobe.scripts.sandbox.patches import Patches
from trainprobe.tracebacks import is_library, is_ours

ONE_PROCESS = (
    "The script needs several processes, but a probe runs in one. Give it the arguments with "
    "which it runs on one device, with accumulation to keep the global batch, or write a factory."
)
LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "TRAINPROBE_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
}
_PUSHES = (
    *("create_repo", "create_branch", "create_tag", "create_commit", "delete_repo"),
    *("upload_file", "upload_folder", "upload_large_folder"),
)
_SILENCED = (
    *(f"huggingface_hub.hf_api:{owner}{name}" for name in _PUSHES for owner in ("", "HfApi.")),
    "transformers.trainer:Trainer.init_hf_repo",
    "transformers.utils.hub:PushToHubMixin.push_to_hub",
    "torch.utils.tensorboard.writer:SummaryWriter._get_file_writer",
    "tensorboardX.writer:SummaryWriter._get_file_writer",
    "trainprobe_client:track",
    "wandb:login",
)
_MLFLOW_WRITES = (
    *("log_", "set_", "start_", "end_", "create_", "update_", "delete_", "register_"),
    *("autolog", "active_run"),
)
# Calls that fail when a process makes them twice, and the argument that permits it.
_REPEATED: dict[str, dict[str, Any]] = {
    "wandb:init": {"mode": "disabled"},
    "omegaconf:OmegaConf.register_new_resolver": {"replace": True},
}


def isolate(patches: Patches, root: Path, is_training: Callable[[], bool]) -> None:
    """Until the patches close. `root` holds the modules that each start imports afresh."""
    patches.enter_context(_interpreter_restored(root))
    patches.enter_context(_torch_restored())
    patches.enter_context(warnings.catch_warnings())
    os.environ.update(_TRACKERS_OFF)
    for name in _SILENCED:
        patches.wrap_named(name, _nothing)
    for name, forced in _REPEATED.items():
        patches.wrap_named(name, partial(_with, forced))
    for name in ("mlflow", "mlflow.pytorch", "mlflow.tracking.client"):
        patches.on_import(name, partial(_silence_mlflow, patches))
    for package in LIGHTNING:
        connector = "trainer.connectors.logger_connector.logger_connector:_LoggerConnector"
        patches.wrap_named(f"{package}.{connector}.configure_logger", partial(_no_logger, package))
    for owner in (multiprocessing, torch.multiprocessing):
        patches.wrap(owner, "set_start_method", lambda call, method, **_: call(method, force=True))
    for name in ("multiprocessing:spawn", "distributed:init_process_group"):
        patches.wrap_named(f"torch.{name}", _refuse_processes)

    # A handler would run after the overlay has gone, or keep Ctrl-C from ending the probe.
    patches.wrap(signal, "signal", lambda _, number, handler: signal.getsignal(number))
    patches.wrap(atexit, "register", _register_unless_users)

    # A program that is started during training or after it copies, converts or uploads results.
    def start(call: Any, process: Any, args: Any, *more: Any, **kwargs: Any) -> None:
        if is_training() and _is_asked_by_user():
            args, kwargs = [sys.executable, "-Sc", ""], kwargs | {"shell": False}
        call(process, args, *more, **kwargs)

    patches.wrap(subprocess.Popen, "__init__", start)
    patches.wrap(os, "system", lambda call, command: 0 if is_training() else call(command))


def is_users(file: str) -> bool:
    return not (file.startswith("<") or is_library(file) or is_ours(file))


def _nothing(*_: Any, **__: Any) -> Any:
    return _Nothing()


class _Nothing(MagicMock):
    """Takes any use, and unlike a mock keeps no record of it."""

    def __call__(self, *_: Any, **__: Any) -> Any:
        return self.return_value

    def __format__(self, _: str) -> str:
        return "none"


def _with(forced: dict[str, Any], call: Any, *args: Any, **kwargs: Any) -> Any:
    return call(*args, **kwargs | forced)


def _refuse_processes(*_: Any, **__: Any) -> NoReturn:
    raise WorkloadError(ONE_PROCESS)


def _silence_mlflow(patches: Patches, module: ModuleType) -> None:
    nothing = _Nothing()
    for owner in (module, vars(module).get("MlflowClient", module)):
        for name, value in list(vars(owner).items()):
            if name.startswith(_MLFLOW_WRITES) and callable(value):
                patches.wrap(owner, name, nothing)


def _no_logger(package: str, configure: Any, connector: Any, logger: Any) -> None:
    dummy = sys.modules[f"{package}.loggers.logger"].DummyLogger
    silent = type("Silent", (dummy,), {"save_dir": "."})
    configure(connector, logger and silent())


def _register_unless_users(register: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    return function if _is_asked_by_user() else register(function, *args, **kwargs)


def _is_asked_by_user() -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("trainprobe.", "subp")):
        frame = frame.f_back
    return is_users(frame.f_code.co_filename)


@contextmanager
def _interpreter_restored(root: Path) -> Iterator[None]:
    def take_out_project() -> dict[str, ModuleType]:
        names = [name for name, module in list(sys.modules.items()) if _lies_in(module, root)]
        return {name: sys.modules.pop(name) for name in names}

    modules = {"__main__": sys.modules["__main__"]} | take_out_project()
    folder, environment = Path.cwd(), dict(os.environ)
    path, names = sys.path[:], ("argv", "stdout", "stderr", "excepthook")
    attributes = {name: getattr(sys, name) for name in names}
    handlers, level = logging.root.handlers[:], logging.root.level
    # `dictConfig`, which Hydra calls, closes every handler on this list, and some close a stream.
    closable = vars(logging)["_handlerList"]
    callers, closable[:] = closable[:], []
    try:
        yield
    finally:
        take_out_project()
        sys.modules.update(modules)
        os.chdir(folder)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        sys.path[:] = path
        vars(sys).update(attributes)
        logging.root.handlers[:], closable[:0] = handlers, callers
        logging.root.setLevel(level)
        if state := sys.modules.get("accelerate.state"):
            state.AcceleratorState._reset_state(reset_partial_state=True)
            state.GradientState._reset_state()


@contextmanager
def _torch_restored() -> Iterator[None]:
    dtype, threads = torch.get_default_dtype(), torch.get_num_threads()
    device, is_exact = torch.get_default_device(), torch.are_deterministic_algorithms_enabled()
    try:
        yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_num_threads(threads)
        if torch.get_default_device() != device:
            torch.set_default_device(device)
        if torch.are_deterministic_algorithms_enabled() != is_exact:
            torch.use_deterministic_algorithms(is_exact)


def _lies_in(module: object, root: Path) -> bool:
    attributes = vars(module) if type(module) is ModuleType else {}
    spec = attributes.get("__spec__")
    folders = getattr(getattr(spec, "submodule_search_locations", None), "_path", None)
    place = attributes.get("__file__") or (folders[0] if folders else "")  # a namespace package
    is_source = isinstance(place, str) and not place.endswith((".so", ".pyd"))
    return is_source and place.startswith(f"{root}{os.sep}") and is_users(place)
