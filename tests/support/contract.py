"""The guarantees of every probe. Each probe's test module has a subclass of `Contract`.

One test checks the probe against CUDA's rules on device placement. With PRETEND_CUDA=1 all of them
do, slowly.
"""

import contextlib
import copy
import json
import os
import pickle
import random

import numpy as np
import pytest
import torch
from torch import nn

import trainprobe as tp
from tests.support.pretend_cuda import pretend_cuda
from tests.support.toys import codes, loader, mlp, timeless, toy
from trainprobe.caching.digest import digest
from trainprobe.engine.randomness import RandomState


def noisy():
    def step(model, batch):
        jitter = 0.01 * (random.random() + np.random.rand())
        return nn.functional.cross_entropy(model(batch[0] + jitter), batch[1])

    train = loader(generator=torch.Generator().manual_seed(1))
    keys = {"train": train, "val": loader(count=128, shuffle=False), "steps": 400}
    return toy(lambda: mlp(nn.BatchNorm1d(32), nn.Dropout(0.1)), loss=None, step=step, **keys)


def state_of(workload):
    gradients = [p.grad for p in workload["model"].parameters()]
    optimizer, generator = workload["optimizer"].state_dict(), workload["train"].generator
    return digest([workload["model"], gradients, optimizer, generator, RandomState.capture()])


class Contract:
    #: The probe, with options that make it quick.
    probe = None
    #: Whether a second run takes its trials or measurements from the cache.
    caches_its_work = True

    @pytest.fixture(autouse=True)
    def device(self, request):
        pretends = os.environ.get("PRETEND_CUDA") or "on_a_gpu" in request.node.name
        with pretend_cuda() if pretends else contextlib.nullcontext():
            yield

    def repeatable(self, report):
        """Return the part of a report that does not depend on timing."""
        return timeless(report)

    def test_the_seed_decides_the_report_with_no_cache_on_a_miss_and_on_a_hit(self, tmp_path):
        # Every probe caches at least the steps before its starting point.
        probe = self.probe.model_copy(update={"after_steps": self.probe.after_steps or 2})
        caches = False, tmp_path, tmp_path
        without, miss, hit = (tp.run(noisy, probe, seed=1, cache=cache) for cache in caches)
        assert self.repeatable(miss) == self.repeatable(without)
        assert self.repeatable(hit) == self.repeatable(without)
        assert not without.reused
        assert len(hit.reused) > self.caches_its_work

    def test_it_runs_on_a_gpu_and_brings_the_model_back(self):
        workload = noisy()
        before = state_of(workload)
        report = tp.run(workload, self.probe)
        assert report.device.startswith("cuda")
        assert {"stage_failed", "rule_skipped", "batch_error"}.isdisjoint(codes(report))
        assert state_of(workload) == before
        assert not any(weight.is_cuda for weight in workload["model"].parameters())

    def test_ctrl_c_stops_it_and_leaves_nothing_changed(self):
        workload, progress = noisy(), []
        before = state_of(workload)

        def on_event(event):
            if event.type == "progress":
                progress.append(event)
                if len(progress) == 3:  # only once, or swallowing the first would go unseen
                    raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            tp.run(workload, self.probe, on_event=on_event)
        assert len(progress) == 3
        assert state_of(workload) == before

    def test_nothing_is_left_changed_and_the_report_is_strict_json_with_real_columns(self):
        workload = noisy()
        before = state_of(workload)
        report = tp.run(workload, self.probe)
        assert state_of(workload) == before
        pickle.dumps(copy.deepcopy(workload["model"]))

        text = report.model_dump_json()
        json.loads(text, parse_constant=pytest.fail)
        assert tp.Report.model_validate_json(text).model_dump_json() == text
        assert report.summary
        assert report.cost.trained_examples
        assert report.labels.keys() == report.help.keys() == report.values.keys()
        for chart in report.charts.values():
            for trace in chart.traces:
                columns = {trace.x, trace.y, trace.z, trace.split, trace.shade} - {None}
                assert columns <= report.series[trace.series].keys()
