"""No background thread reads a tensor while the training thread captures a CUDA graph."""

import threading

import pytest
import torch

from tests.worker.test_channel import run_with_hook
from trainprobe.hook import cuda_graphs
from trainprobe.hook.capture.media_log import MediaLog
from trainprobe_client.capture.recorder import RunRecorder


@pytest.fixture
def graph(monkeypatch):
    """The real class cannot be made without a GPU."""
    methods = {name: lambda self: None for name in ("capture_begin", "capture_end")}
    assert methods.keys() <= vars(torch.cuda.CUDAGraph).keys()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", type("Graph", (), methods))
    return torch.cuda.CUDAGraph()


def test_a_tracked_runs_points_wait_for_the_end_of_a_capture(graph, tmp_path):
    recorder = RunRecorder(str, MediaLog(tmp_path), is_resumed=False, console=False, gpus=False)
    recorder.metrics.add({"loss": torch.tensor(2.0)})
    graph.capture_begin()
    assert recorder.collect(everything=False) == []
    graph.capture_end()
    assert [event.values for event in recorder.collect(everything=False)] == [[2]]


def test_a_capture_waits_for_a_read_that_has_begun(graph):
    with cuda_graphs.between_captures() as may_read:
        (training := threading.Thread(target=graph.capture_begin)).start()
        training.join(0.05)
        assert may_read and training.is_alive()
    training.join()
    graph.capture_end()


def test_the_hooks_points_wait_for_the_end_of_a_capture(tmp_path):
    code = """
import sys, time, types
class Graph:
    def capture_begin(self): Loss.is_safe = False
    def capture_end(self): Loss.is_safe = True
class Loss:
    def tolist(self): return float(self.is_safe)
sys.modules["torch.cuda"] = types.SimpleNamespace(CUDAGraph=Graph)
c._FLUSH_SECONDS = 0.001
c.log_params({})
(graph := Graph()).capture_begin()
c.log({"loss": Loss()})
time.sleep(0.1)
graph.capture_end()
"""
    events, _ = run_with_hook(tmp_path, code)
    assert events[-1].values == [1]
