import tempfile

import pytest
import torch
from torch import nn, optim

import trainprobe as tp
from tests.support.toys import mlp, toy
from trainprobe.caching.digest import digest
from trainprobe.engine.state.snapshot import Snapshot


class Memory:
    def __init__(self):
        self.seen, self.generator = [], torch.Generator().manual_seed(0)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(8, 8), nn.Linear(8, 3)
        self.tied = self.head
        self.hidden, self.calls, self.memory = None, 0, Memory()
        self.register_buffer("growing", torch.zeros(0), persistent=False)
        self.cell.bias_hh.requires_grad_(False)

    def forward(self, x):
        hidden = self.cell(x, self.hidden)
        self.hidden, self.calls, self.made_later = hidden.detach(), self.calls + 1, True
        self.growing = torch.cat([self.growing, torch.rand(1, generator=self.memory.generator)])
        self.memory.seen.append(self.calls)
        return self.head(hidden)


def train(model, optimizer):
    optimizer.zero_grad(set_to_none=False)
    model(torch.randn(4, 8)).sum().backward()
    optimizer.step()


@pytest.mark.parametrize("place", ["memory", "disk"])
def test_everything_comes_back_in_place_any_number_of_times(place, tmp_path, monkeypatch):
    model = Stateful()
    optimizer = optim.Adam(model.parameters())
    train(model, optimizer)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    moment = optimizer.state[model.head.weight]["exp_avg"]

    def state():
        return digest([model, optimizer.state_dict(), [p.grad for p in model.parameters()]])

    before = state()
    with Snapshot([model, optimizer], place) as snapshot:
        for _ in range(3):
            train(model, optimizer)
            model.head.register_forward_hook(print)
            model.requires_grad_(False).double().eval()
            assert state() != before
            snapshot.restore()
            assert state() == before
        assert list(tmp_path.iterdir()) == []
    assert optimizer.state[model.head.weight]["exp_avg"] is moment


def test_a_lazy_model_is_lazy_again():
    workload = toy(lambda: nn.Sequential(nn.LazyLinear(16), nn.LazyBatchNorm1d(), nn.LazyLinear(3)))
    assert tp.run(workload, tp.LrRange()).values["lr"]
    assert workload["model"][0].has_uninitialized_params()
    assert workload["model"](torch.ones(2, 5)).shape == (2, 3)


def test_reset_is_called_between_trials_but_may_not_touch_the_weights():
    resets = []

    class Resetting(nn.Sequential):
        def reset(self):
            resets.append(1)
            nn.init.zeros_(self[0].weight)

    probe = tp.LrRange(repeats=3)
    assert tp.run(toy(lambda: Resetting(*mlp())), probe).series == tp.run(toy(), probe).series
    assert len(resets) == 3


def test_a_weight_with_a_stride_of_zero_and_a_module_in_a_closure_come_back():
    workload, critic = toy(), nn.BatchNorm1d(3)
    scale = workload["model"].scale = nn.Parameter(torch.ones(3).as_strided((1, 3), (0, 1)))
    workload["optimizer"].add_param_group({"params": [scale]})
    workload["loss"] = lambda out, y: nn.functional.cross_entropy(critic(out) * scale, y)
    tp.run(workload, tp.LrRange())
    assert scale.tolist() == [[1, 1, 1]] and critic.num_batches_tracked == 0


def test_a_dict_that_refuses_update_comes_back():
    class Config(dict):
        update = None

    with Snapshot([config := Config(width=8)]):
        config["saved_by"] = "a pipeline"
    assert config == {"width": 8}
