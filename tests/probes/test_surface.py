"""The public names, which every later release must keep."""

from importlib import import_module

import pytest

import trainprobe as tp
from tests.support.contract import Contract
from trainprobe.options import PROBES


def test_the_librarys_exports():
    probes = {probe.__name__ for probe in PROBES.values()}
    assert set(tp.__all__) - probes == {
        *("run", "Workload", "Report", "Finding", "__version__", "Monitor", "GeneralOptimizer"),
        *("ProbeError", "WorkloadError", "OptionError", "Script"),
    }
    assert probes <= set(tp.__all__)


@pytest.mark.parametrize("kind", PROBES)
def test_every_probe_is_held_to_the_contract(kind):
    suite = import_module(f"tests.probes.test_{kind.replace('-', '_')}").TestContract
    assert issubclass(suite, Contract)
    assert type(suite.probe) is PROBES[kind]
    assert [name for name in vars(suite) if name.startswith("test_")] == []  # none is overridden
