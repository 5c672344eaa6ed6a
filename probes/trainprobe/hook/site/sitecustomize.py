"""Python imports this file as it starts, because trainprobe puts this folder on PYTHONPATH."""

import importlib
import importlib.util
import os
import sys

_PACKAGE = "_trainprobe_hook"


def _run_shadowed_sitecustomize(here: str) -> None:
    """Run the environment's `sitecustomize`, if it has one, since this file hides it."""
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, this)


def _start_hook(folder: str) -> None:
    spec = importlib.util.spec_from_file_location(_PACKAGE, os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[_PACKAGE])
    importlib.import_module(_PACKAGE + ".startup").start()


_run_shadowed_sitecustomize(os.path.dirname(__file__))
if sys.version_info >= (3, 10):  # noqa: UP036 - a command may call any Python
    _start_hook(os.path.dirname(os.path.dirname(__file__)))
