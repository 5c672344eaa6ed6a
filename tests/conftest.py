import gc
import logging
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support.contract")
pytest_plugins = [
    "tests.support.service",
    "tests.support.api",
    "tests.support.backends",
    "tests.support.mlflow",
    "tests.support.receivers",
    "tests.support.team",
    "tests.support.tracking",
    "tests.support.warm_python",
    "tests.support.workspace",
]

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
# The test models are so small that a second thread only competes with other processes.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Commands find `python` on the PATH, so put this environment's first.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# Containers often set this, and then each of hundreds of processes compiles the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.disable()  # until collection ends: imports make no garbage, and scanning for it is slow


class _Loggers(dict):
    def values(self):
        """Return a copy: pytest iterates with no lock while a server's thread may add a logger."""
        return list(super().values())


logging.root.manager.loggerDict = _Loggers(logging.root.manager.loggerDict)


@pytest.fixture(autouse=True)
def own_data_folder(tmp_path_factory, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TRAINPROBE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TRAINPROBE_HOME", str(tmp_path_factory.mktemp("home")))


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(10_000)  # the frameworks import much more on first use
    gc.enable()


def pytest_runtest_setup(item):
    # A collection that walks torch and its partners takes seconds, and stalls an in-process server.
    gc.collect()
    gc.freeze()
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
