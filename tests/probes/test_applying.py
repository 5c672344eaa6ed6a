"""The flags of `exec` and `launch`.

Most tests train one weight with a gradient of 1, so that SGD moves it by the learning rate.
"""

import math

import pytest

from tests.support.applying import trained


def slope(steps=10, *, before="", each="", after="", step="optimizer.step()", make="SGD([w], 0.5)"):
    return f"""
from torch.optim import *
from torch.optim.lr_scheduler import *
w = torch.zeros(1, dtype=torch.float64, requires_grad=True)
optimizer, group, result, first = {make}, lambda: optimizer.param_groups[0], [], 0
def loss():
    optimizer.zero_grad()
    (value := -w.sum()).backward()
    return value
{before}
for t in range(first, {steps}):
    {each}
    was, _ = w.item(), loss()
    {step}
    result.append(w.item() - was)
{after}
"""


SCHEDULED = "optimizer.step(); scheduler.step()"
BY_HAND = "group()['lr'] = 0.5 * min((t + 1) / 4, 4 / (t + 1))"
WARM_THEN_LINEAR = [0.5, 1, 1.5, *(2 * (1 - t / 7) for t in range(7))]
LINEAR = {"lr": 2, "decay": "linear", "run_steps": 10}


@pytest.mark.parametrize(
    ("code", "flags", "lrs"),
    [
        (slope(3), {"lr": 2}, [2, 2, 2]),
        (slope(4), {"warmup": 2}, [0.25, 0.5, 0.5, 0.5]),
        (slope(), LINEAR, [2 - t / 5 for t in range(10)]),
        (slope(2), {"decay": "cosine", "run_steps": 2}, [0.5, 0.25]),
        (slope(each=BY_HAND), LINEAR, WARM_THEN_LINEAR),
        (slope(each=BY_HAND, make="SGD([w], 0)"), LINEAR | {"own_lr": 0.5}, WARM_THEN_LINEAR),
        (slope(4, each=BY_HAND), LINEAR | {"warmup": 2, "run_steps": 4}, [1, 2, 2, 1]),
        (
            slope(3, before="scheduler = StepLR(optimizer, 1, 0.5)", step=SCHEDULED),
            {"lr": 2},
            [2, 1, 0.5],
        ),
        (slope(2, make="SGD([w], torch.tensor(0.5))"), {"lr": 2}, [2, 2]),
        (
            slope(2, make="LBFGS([w], 0.5, max_iter=1)", step="optimizer.step(loss)"),
            {"lr": 2},
            [2, 2],
        ),
        (
            slope(2, step="optimizer.step(closure=lambda: group().update(lr=0.5 / (t + 1)))"),
            {"lr": 2},
            [2, 1],
        ),
        (slope(2), {"clip": 0.25}, [0.125, 0.125]),
        (slope(2), {"weight_decay": 1}, [0.5, 0.25]),
        (
            slope(8),
            {"lr": 8, "decay": "linear", "run_steps": 8, "grow_batch": 3},
            [8, 7, 6, 5, 0, 7, 0, 3],
        ),
    ],
)
def test_each_step_uses_the_requested_learning_rate(code, flags, lrs):
    run = trained(code, **flags)
    assert run.result == pytest.approx(lrs, rel=1e-5) and run.findings == []
    if "lr" in flags:
        assert list(run.points("watch/lr").values()) == pytest.approx([r for r in lrs if r])


def test_a_scheduler_with_its_own_peak_is_scaled_to_the_requested_one():
    before = "scheduler = OneCycleLR(optimizer, 3, 20, cycle_momentum=False)"
    code = slope(20, before=before, step=SCHEDULED)
    assert trained(code, lr=6).result == pytest.approx([2 * r for r in trained(code).result])


def test_groups_and_optimizers_keep_their_ratios_and_exemptions():
    code = """
a, b, c = (torch.ones(1, requires_grad=True) for _ in range(3))
low = torch.optim.SGD([a], 0.1)
high = torch.optim.SGD([{"params": [b], "weight_decay": 0.1}, {"params": [c], "lr": 0.2}], 0.4)
(a + b + c).backward()
low.step(), high.step()
result = [1 - each.item() for each in (a, b, c)] + [high.param_groups[0]["lr"]]
"""
    assert trained(code, lr=4, weight_decay=1).result == pytest.approx([1, 8, 2, 0.4])


@pytest.mark.parametrize("stop", [2, 6])
def test_a_resumed_run_carries_on_at_its_place(tmp_path, stop):
    save = f"torch.save(optimizer.state_dict(), '{tmp_path}/o')"
    load = f"first = {stop}; optimizer.load_state_dict(torch.load('{tmp_path}/o'))"
    first = trained(slope(stop, each=BY_HAND, after=save), **LINEAR)
    second = trained(slope(each=BY_HAND, before=load), **LINEAR)
    assert first.result + second.result == pytest.approx(WARM_THEN_LINEAR)
    assert (first.findings, min(second.points("watch/lr"))) == (["decay_unfinished"], stop)


def test_a_run_that_is_started_again_after_its_last_step_does_not_fail(tmp_path):
    trained(slope(after=f"torch.save(optimizer.state_dict(), '{tmp_path}/o')"), **LINEAR)
    load = f"first = 10; optimizer.load_state_dict(torch.load('{tmp_path}/o'))"
    assert trained(slope(before=load), **LINEAR).result == []


def test_a_checkpoint_from_before_the_flags_gives_adams_count_or_is_refused(tmp_path):
    save = f"torch.save(optimizer.state_dict(), '{tmp_path}/o')"
    load = f"first = 6; optimizer.load_state_dict(torch.load('{tmp_path}/o'))"
    trained(slope(6, make="Adam([w], 0.5)", after=save))
    adam = trained(slope(make="Adam([w], 0.5)", before=load), **LINEAR)
    assert adam.result == pytest.approx([0.8, 0.6, 0.4, 0.2])
    trained(slope(6, make="SGD([w], 0.5, 1e-9)", after=save))
    assert "--start-step" in trained(slope(before=load), **LINEAR).failure
    assert trained(slope(before=load), start_step=6, **LINEAR).result == pytest.approx(adam.result)


IGNORES_LR = """
class IgnoresLr(Optimizer):
    def step(self):
        self.param_groups[0]["params"][0].data += 1
optimizer = IgnoresLr([w], {"lr": 0.5})
"""


@pytest.mark.parametrize(
    ("code", "flags", "words", "max_lr"),
    [
        (slope(each="group()['lr'] = 0.2 * (t + 1)"), {"lr": 2}, "has reached 0.6", 1.6),
        (slope(each="group()['lr'] = 0.1 / (t + 1)"), {"lr": 2}, "has peaked at 0.1", 0.4),
        (slope(each="group()['lr'] = 0.1"), {"lr": 2}, "stayed at 0.1", 0.4),
        (slope(make="SGD([w], 0)"), {"lr": 2}, "--own-lr", 0),
        (slope(before=IGNORES_LR), {"lr": 2}, "IgnoresLr optimizer ignores", 2),
        (slope(make="Rprop([w])"), LINEAR, "Rprop optimizer ignores", 2),
        (slope(make="Rprop([w])"), {"weight_decay": 1}, "no weight decay", 0),
        (slope(step="w.data += 1"), {"guard": True}, "no step", 0),
    ],
)
def test_a_flag_that_cannot_be_applied_fails_the_run(code, flags, words, max_lr):
    run = trained(code, **flags)
    assert words in run.failure
    assert max(run.points("watch/lr").values(), default=0) == pytest.approx(max_lr)


def test_a_run_that_outlasts_its_decay_gets_a_warning():
    assert trained(slope(14), **LINEAR).findings == ["decay_overrun"]


@pytest.mark.parametrize("fused", [False, True])
def test_a_scalers_gradients_are_clipped_unscaled_and_its_skips_count(fused):
    code = f"""
w = torch.zeros(1, requires_grad=True)
optimizer, scaler = torch.optim.SGD([w], 0.5, fused={fused}), torch.amp.GradScaler("cpu")
for t in range(4):
    optimizer.zero_grad()
    scaler.scale((7 - 3 * w.sum()) * (1e35 if t == 1 else 1)).backward()
    scaler.step(optimizer), scaler.update()
result = w.item()
"""
    run = trained(code, lr=4, decay="linear", run_steps=4, clip=2, guard=True)
    assert run.result == pytest.approx(2 * (4 + 2 + 1)) and run.findings == []
    assert run.points("watch/loss")[0] == 7 and len(run.points("watch/loss")) == 4


@pytest.mark.parametrize(("gradient", "is_refused"), [("3.0", False), ("3.0 + rank", True)])
def test_clipping_is_refused_if_each_rank_has_its_own_part(gradient, is_refused):
    code = f"""
w = nn.Parameter(torch.zeros(1))
w.grad = torch.tensor([{gradient}])
try:
    torch.optim.SGD([w], 1).step()
finally:
    torch.distributed.barrier()
"""
    failure = trained(code, ranks=2, clip=1).failure
    assert ("--clip needs the whole gradient" in str(failure)) == is_refused


def test_a_grown_batch_steps_by_its_mean_gradient():
    each = "group()['lr'] = 0.5 if t < 2 else 0.25"
    code = slope(4, each=each, step="w.grad *= t + 1; optimizer.step()")
    assert trained(code, grow_batch=4).result == pytest.approx([0.5, 1, 0, 0.5 * 3.5])


def network(steps, *, spoil="", make="SGD(model.parameters(), 0.05, 0.9)", wrap="", step=""):
    """The result is the loss in evaluation mode, and a digest of the weights."""
    return f"""
from torch.optim import *
x = torch.randn(512, 8)
y = x[:, :3].argmax(1)
model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))
{wrap}
optimizer = {make}
torch.manual_seed(rank)
for t in range({steps}):
    rows = torch.randint(512, (32,))
    inputs, targets, scale = x[rows], y[rows], 1
    {spoil}
    optimizer.zero_grad()
    (scale * nn.functional.cross_entropy(model(inputs), targets)).backward()
    {step or "optimizer.step()"}
whole = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
result = nn.functional.cross_entropy(model.eval()(x), y).item(), sum(p.sum().item() for p in whole)
"""


DIVERGE = "if t == 100: list(model.parameters())[-2].data.mul_(-1e4)"
# As on a GPU, where reading a number would wait for the device.
ON_A_DEVICE = "import trainprobe.hook.applying.guard as g; g._is_free_to_read = lambda _: False"


@pytest.mark.parametrize("wrap", ["", ON_A_DEVICE])
def test_the_guard_leaves_a_healthy_run_bit_for_bit(wrap):
    code = network(150, make="AdamW(model.parameters(), 0.01)", wrap=wrap)
    run = trained(code, guard=True, watch=True)
    assert run.result == trained(code).result and run.findings == []
    layers = [e for e in run.events if e.type == "rows" and e.series == "layers"]
    assert [each.numbers["step"][0] for each in layers] == [0, 50, 100]


@pytest.mark.parametrize(
    ("spoil", "wrap", "findings"),
    [
        ("if t == 75: inputs = inputs / 0", "", ["skipped_step", "repaired_buffers"]),
        ("if t == 75: inputs = inputs / 0", ON_A_DEVICE, ["skipped_step", "repaired_buffers"]),
        ("if t == 75: scale = 1e9", "", ["skipped_step"]),
        ("if t == 3: scale = float('nan')", "", ["skipped_step"]),
        (DIVERGE, "", ["skipped_step", "rolled_back"]),
    ],
)
def test_the_guard_saves_a_run(spoil, wrap, findings):
    code = network(200, spoil=spoil, wrap=wrap)
    run = trained(code, guard=True)
    assert run.result[0] < 0.2 and not trained(code).result[0] < 1
    assert list(dict.fromkeys(run.findings)) == [f"guard_{each}" for each in findings]
    assert [e.name for e in run.events if e.type == "chart"][-1] == "watch/loss"
    marks = [e.numbers for e in run.events if e.type == "rows" and e.series == "guard"]
    assert marks and all(mark["step"][0] >= 3 and mark["loss"][0] > 0 for mark in marks)


def test_the_guard_follows_a_later_optimizer_and_sees_a_model_die():
    earlier = "earlier = SGD(model.parameters(), 0); model(x).sum().backward(); earlier.step()"
    die = "if t == 60: model[1].bias.data.fill_(-99)"
    run = trained(network(200, spoil=die, wrap=earlier), guard=True)
    assert run.findings == ["guard_rolled_back"] and run.result[0] < 0.2


def test_the_guard_keeps_no_model_or_optimizer_alive():
    release = """
import gc, weakref
gone = list(map(weakref.ref, (model, optimizer, model[0].weight, model[1].running_var)))
del model, optimizer, whole
gc.collect()
result = [each() is None for each in gone]
"""
    assert trained(network(50) + release, lr=0.1, guard=True, watch=True).result == [True] * 4


def test_the_guard_lowers_a_high_learning_rate_and_stops_a_hopeless_run():
    code = """
w = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([w], %r)
for t in range(400):
    optimizer.zero_grad(), (w**2 + 1).sum().backward(), optimizer.step()
result = w.item(), optimizer.state_dict()["param_groups"][0]["trainprobe_rate_factor"]
"""
    run = trained(code % 3.0, guard=True)
    assert run.result == [pytest.approx(0, abs=1e-6), 0.25] and run.points("watch/lr")[399] == 0.75
    assert "The guard stopped the run" in trained(code % 1e3, guard=True).failure


def test_a_permanent_rise_in_the_loss_is_accepted():
    run = trained(network(450, spoil="if t > 150: targets = rows % 3"), guard=True)
    assert run.findings == ["guard_rolled_back"] * 2 + ["guard_accepted_loss"]
    assert set(run.points("watch/lr").values()) == {0.05} and math.isfinite(run.result[0])


DDP = "model = nn.parallel.DistributedDataParallel(model)"
ZERO = "from torch.distributed.optim import ZeroRedundancyOptimizer as Zero; " + DDP
FSDP = "from torch.distributed.fsdp import fully_shard; fully_shard(model)"


@pytest.mark.full
@pytest.mark.parametrize(
    ("wrap", "make"),
    [
        (DDP, "Adam(model.parameters(), 1)"),
        (ZERO, "Zero(model.parameters(), Adam, lr=1)"),
        (FSDP, "Adam(model.parameters(), 1)"),
    ],
)
def test_all_ranks_apply_and_decide_alike(wrap, make):
    spoil = f"if t == 50 and rank: scale = float('nan')\n    {DIVERGE}"
    flags = {"lr": 0.02, "decay": "linear", "run_steps": 200, "clip": 1, "guard": True}
    run = trained(network(200, spoil=spoil, wrap=wrap, make=make), ranks=2, **flags)
    assert run.result[0] < 0.25 and run.results[0][1] == run.results[1][1]
    assert run.findings[0] == "guard_skipped_step" and run.findings[-1] == "guard_rolled_back"
    assert run.points("watch/lr")[199] == pytest.approx(0.02 / 200)
