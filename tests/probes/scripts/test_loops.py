"""Hand-written loops: what is learned of their real runs, and that trials train as they do."""

import copy
import math
import textwrap

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import trainprobe as tp
from tests.support.scripts import (
    EPOCHS,
    SET_UP,
    actual_and_expected_losses,
    codes,
    curve,
    losses_twice,
    on,
    opened,
    real_run,
    script,
    weights_after,
)
from trainprobe.commands import process
from trainprobe.engine.trainer import Trainer
from trainprobe.failure import explain
from trainprobe.remote import on_ranks

ACCUMULATING = """
scaler = torch.amp.GradScaler("cpu")
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.5, 32, cycle_momentum=False)
for epoch in range(4):
    for i, (inputs, targets) in enumerate(train):
        model.train()
        scaler.scale(F.cross_entropy(model(inputs), targets) / 2).backward()
        if i % 2:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.3)
            print(sum(p.grad.norm() for p in model.parameters()))
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            for p in model.parameters():
                p.grad = None
"""
CLAMPING = ACCUMULATING.replace(
    "nn.utils.clip_grad_norm_(model.parameters(), 0.3)",
    "[p.grad.data.clamp_(-0.02, 0.02) for p in model.parameters()]",
)
CLAMPING_BY_COUNT = """
batches = (batch for _ in range(100) for batch in train)
for i in range(64):
    inputs, targets = next(batches)
    (F.cross_entropy(model(inputs), targets) / 2).backward()
    if i % 2:
        nn.utils.clip_grad_value_(model.parameters(), 0.02)
        optimizer.step()
        optimizer.zero_grad()
"""
ACCELERATE = """
from accelerate import Accelerator
accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
model, optimizer, train, val = accelerator.prepare(model, optimizer, train, val)
done = 0
for epoch in range(100):
    for inputs, targets in train:
        with accelerator.accumulate(model):
            accelerator.backward(F.cross_entropy(model(inputs), targets))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 0.3)
                done += 1
            optimizer.step()
            optimizer.zero_grad()
        if done == 20:
            sys.exit()
    evaluate()
"""
PREFETCHING = """
places = {"train": 0, "val": 0}

def get_batch(split):
    rows = torch.arange(16) + (places[split] % 256 if split == "train" else 256)
    places[split] += 16
    return x[rows], y[rows]

def get_lr(step):
    return args.lr * min((step + 1) / 5, 1 - step / max_iters)

max_iters, step = 10 * args.epochs, 0
inputs, targets = get_batch("train")
while step < max_iters:
    optimizer.param_groups[0]["lr"] = get_lr(step)
    if step % 1000 == 0:
        with torch.no_grad():
            [model(get_batch(split)[0]) for split in ("train", "val")]
    loss = F.cross_entropy(model(inputs), targets)
    inputs, targets = get_batch("train")
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    step += 1
"""
SLICING = """
import numpy as np
rng = np.random.default_rng()
for epoch in range(args.epochs):
    order = torch.tensor(rng.permutation(256))
    for start in range(0, 256, 32):
        rows = order[start : start + 32]
        learn(x[rows], y[rows])
    with open("model.pt", "wb") as file:
        torch.save(model, file)
"""
NEXT_BATCH = """
batches = iter(train)
for step in range(20):
    try:
        batch = next(batches)
    except StopIteration:
        batch = next(batches := iter(train))
    learn(*batch)
"""
CYCLING = """
import itertools
val = DataLoader(val.dataset, 24)
for step, batch in zip(range(40), itertools.cycle(train)):
    learn(*batch)
    with torch.no_grad():
        accuracy = (torch.cat([model(a).argmax(1) for a, _ in val]) == y[256:]).float().mean()
"""
LOADED_BEFOREHAND = """
for inputs, targets in list(train) * 2:
    learn(inputs.expand(5, 16, 8), targets[:3].expand(5, 3))
"""
IN_A_CLASS = """
class Batches:
    def __init__(self, low, high):
        self.low, self.high = low, high

    def next_batch(self):
        rows = torch.randint(self.low, self.high, (8,))
        return x[rows], y[rows]

class Loop:
    def run(self):
        self.step, ours, held_out = 0, Batches(0, 256), Batches(256, 320)
        while True:
            learn(*ours.next_batch())
            self.step += 1
            if self.step == 30:
                with torch.no_grad():
                    return model(held_out.next_batch()[0])

Loop().run()
"""


def equivalent_workload(**keys):
    """Return a workload that is equivalent to the scripts above."""
    x = torch.randn(320, 8, generator=torch.Generator().manual_seed(0))[:256]
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, weight_decay=0.01)
    train = DataLoader(TensorDataset(x, x[:, :3].argmax(1)), 16)
    return {"model": model, "optimizer": optimizer, "train": train, "loss": F.cross_entropy} | keys


@pytest.mark.parametrize(
    ("loop", "steps", "examples", "peak", "clip", "has_val"),
    [
        (EPOCHS, 64, (16, 1), 0.01, None, True),
        (ACCUMULATING, 32, (16, 2), 0.5, 0.3, True),
        (ACCELERATE, 20, (16, 2), 0.01, 0.3, True),
        (PREFETCHING, 40, (16, 1), 0.009, None, True),
        (SLICING, 32, (32, 1), 0.01, None, False),
        (NEXT_BATCH, 20, (16, 1), 0.01, None, True),
        (CYCLING, 40, (16, 1), 0.01, None, True),
        (LOADED_BEFOREHAND, 32, (16, 1), 0.01, None, False),
        (IN_A_CLASS, 30, (8, 1), 0.01, None, True),
    ],
    ids=[
        "epochs",
        "accumulating",
        "accelerate",
        "ahead",
        "slicing",
        "next",
        "cycle",
        "list",
        "class",
    ],
)
def test_a_loops_settings_are_found_and_a_probe_can_train_past_its_end(
    loop, steps, examples, peak, clip, has_val
):
    target = script(loop)
    report = tp.run(target, tp.LrRange(start_lr=1e-3, end_lr=0.1, steps=100))
    seen = report.workload
    assert seen["steps"] == steps
    assert (seen["batch_size"], seen["accumulation"]) == examples
    assert seen["lr"] == pytest.approx(peak, rel=0.01)
    assert seen["clip"] == clip
    assert [code for code in codes(report) if code.startswith("script_")] == (
        [] if has_val else ["script_no_validation"]
    )
    assert report.cost.steps == 100


@pytest.mark.parametrize(
    ("loop", "keys"),
    [
        (EPOCHS, {}),
        (NEXT_BATCH, {}),
        (ACCUMULATING, {"accumulation": 2, "clip": 0.3}),
        (ACCELERATE, {"accumulation": 2, "clip": 0.3}),
    ],
    ids=["epochs", "next", "accumulating", "accelerate"],
)
def test_a_script_and_its_factory_have_the_same_curve(loop, keys):
    assert curve(script(loop)) == pytest.approx(curve(equivalent_workload(**keys)), rel=1e-5)


def test_a_prefetching_loop_trains_on_the_batch_that_it_is_given():
    with opened(script(PREFETCHING)) as found:
        actual, expected = on(found, actual_and_expected_losses, 8)
    assert actual == expected
    assert len(set(actual)) == 8


@pytest.mark.parametrize("loop", [CLAMPING, CLAMPING_BY_COUNT], ids=["epochs", "iterations"])
def test_a_loop_that_changes_its_gradients_takes_its_own_steps(loop):
    described = equivalent_workload()
    model, optimizer, batches = described["model"], described["optimizer"], [*described["train"]]

    def update(_, pair):
        optimizer.zero_grad()
        loss = sum(F.cross_entropy(model(a), b) for a, b in pair) / 2
        loss.backward()
        nn.utils.clip_grad_value_(model.parameters(), 0.02)
        optimizer.step()
        return loss

    pairs = [batches[i : i + 2] for i in range(0, 16, 2)]
    expected = curve(described | {"train": pairs, "update": update, "loss": None})
    assert curve(script(loop)) == pytest.approx(expected, rel=1e-5)
    assert "script_own_update" in codes(real_run(script(loop)))
    with pytest.raises(tp.ProbeError, match="gradients"):
        tp.run(script(loop), tp.NoiseScale())


NEVER_CLEARING = """
for _ in range(60):
    F.cross_entropy(model(x), y).backward()
    optimizer.step()
"""
CLEARING_OPTIMIZER = """
class Clearing(torch.optim.SGD):
    def step(self):
        super().step()
        self.zero_grad()
optimizer = Clearing(model.parameters(), 0.1)
"""


def test_gradients_that_are_never_cleared_end_a_checkup():
    report = tp.run(script(NEVER_CLEARING), tp.Checkup())
    assert report.recipe is None
    assert "the gradients are never cleared" in report.summary
    assert report.values["diagnose/problems"] == 1
    assert codes(report).count("script_gradients_pile_up") == 1


@pytest.mark.parametrize(
    "loop",
    [NEVER_CLEARING + "    model[0].zero_grad()", CLEARING_OPTIMIZER + NEVER_CLEARING],
    ids=["some", "own-optimizer"],
)
def test_gradients_that_may_pile_up_are_only_a_warning(loop):
    finding = real_run(script(loop)).notes[0]
    assert (finding.code, finding.severity) == ("script_gradients_pile_up", "warning")


def test_gradients_that_are_cleared_too_soon_are_named():
    run = real_run(script(NEVER_CLEARING.replace("backward()", "backward(); model.zero_grad()")))
    assert "before a step has used them" in run.notes[0].message


@pytest.mark.parametrize(
    ("layer", "mode", "expected"),
    [
        ("Dropout()", "eval", ["script_left_in_eval"]),
        ("Dropout()", "train", []),
        ("ReLU()", "eval", []),
    ],
)
def test_a_model_left_in_evaluation_mode_is_named_where_that_matters(layer, mode, expected):
    loop = EPOCHS.replace("evaluate()", f"model.eval(); model(x); model.{mode}()")
    run = real_run(script(f"model[1] = nn.{layer}" + loop))
    assert codes(run) == expected
    assert all(finding.message.startswith("From step 17 on") for finding in run.notes)


def test_a_higher_learning_rate_is_not_advised_if_weights_are_unfrozen_later():
    loop = EPOCHS.replace("evaluate()", "model.requires_grad_()")
    target = script("model[0].requires_grad_(False)" + loop, args="--epochs 30 --lr 1e-3")
    report = tp.run(target, tp.Checkup())
    assert report.findings[0].message.startswith("From step 17 on, the script trains more")
    assert report.values["rate/lr"] > 0.01
    assert report.values["rate/confidence"] == "low"
    assert report.recipe is None


GAN = """
critic = nn.Linear(3, 1)
other = torch.optim.SGD(critic.parameters(), 0.005)
for epoch in range(2):
    for inputs, _ in train:
        other.zero_grad()
        critic(model(inputs).detach()).square().mean().backward()
        other.step()
        optimizer.zero_grad()
        (critic(model(inputs)) - 1).square().mean().backward()
        optimizer.step()
"""


def test_two_optimizers_with_separate_losses_both_train():
    with opened(script(GAN.replace("critic(model(inputs)) - 1", "model(inputs) - 1"))) as found:
        before, after = on(found, weights_after, [0.01])
        assert [one != other for one, other in zip(before, after, strict=True)] == [True] * 6
        assert codes(found) == ["script_own_update"]
        assert found.run.peak_lrs == [0.01, 0.005]


def test_a_gan_gets_no_advice_on_its_learning_rate():
    with pytest.raises(tp.WorkloadError, match=r"against each other.*tune --minimize METRIC"):
        tp.run(script(GAN), tp.Checkup())
    found = codes(tp.run(script(GAN, args="--lr 1e-9"), tp.Diagnose(steps=50)))
    assert "script_adversarial" in found
    assert "lr_too_low" not in found


def test_an_ema_teacher_is_updated_and_is_reset_for_each_trial():
    target = script("""
        import copy
        teacher = copy.deepcopy(model).requires_grad_(False)
        for epoch in range(2):
            for inputs, targets in train:
                optimizer.zero_grad()
                F.cross_entropy(model(inputs) + teacher(inputs), targets).backward()
                optimizer.step()
                for old, new in zip(teacher.parameters(), model.parameters()):
                    old.data.lerp_(new.data, 0.5)
        """)
    described = equivalent_workload()
    model, optimizer = described["model"], described["optimizer"]
    teacher = copy.deepcopy(model).requires_grad_(False)

    def update(_, batch):
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(batch[0]) + teacher(batch[0]), batch[1])).backward()
        optimizer.step()
        for old, new in zip(teacher.parameters(), model.parameters(), strict=True):
            old.data.lerp_(new.data, 0.5)
        return loss

    probe = tp.LrRange(start_lr=0.1, end_lr=1, steps=8, repeats=2)
    one, other = (tp.run(t, probe) for t in (target, described | {"update": update, "loss": None}))
    assert one.series["repeats"]["loss"] == pytest.approx(other.series["repeats"]["loss"], rel=2e-2)


@pytest.mark.parametrize("loop", [SLICING, IN_A_CLASS], ids=["slicing", "class"])
def test_trials_of_a_loop_that_draws_its_own_batches_are_paired(loop):
    with opened(script(loop)) as found:
        first, second = on(found, losses_twice, 12)
    assert first == second
    assert len(set(first)) == 12


@pytest.mark.parametrize(
    "probe",
    [
        tp.Diagnose(steps=50),
        tp.NoiseScale(),
        tp.Curvature(),
        tp.OptimizerStats(),
        tp.BatchFit(cap=64),
        tp.BatchSearch(budget=6),
        tp.BatchSchedule(shape="stepwise"),
        tp.LrRange(steps=20, apt=True),
    ],
    ids=lambda probe: probe.kind,
)
@pytest.mark.full
def test_a_plain_loop_gives_each_probe_what_it_needs(probe):
    report = tp.run(script(EPOCHS, args="--lr 0.1"), probe)
    assert any(value is not None for value in report.values.values())
    assert [f for f in report.findings if f.severity == "error"] == []


@pytest.mark.parametrize("loop", [SLICING, PREFETCHING], ids=["slicing", "ahead"])
def test_diagnose_finds_no_problem_in_a_healthy_loop_with_no_loader(loop):
    assert tp.run(script(loop, args="--lr 0.1"), tp.Diagnose(steps=50)).values["problems"] == 0


@pytest.mark.parametrize(
    "giving_up", ["sys.exit(1)", "raise ValueError('NaN')", "continue", "break"]
)
def test_a_script_that_gives_up_on_nan_is_probed_past_that(giving_up, warm_python):
    target = script(f"""
        for epoch in range(4):
            for inputs, targets in train:
                loss = F.cross_entropy(model(inputs), targets)
                if not math.isfinite(loss.item()):
                    {giving_up}
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        """)
    report = tp.run(
        target, tp.LrRange(start_lr=1e-2, end_lr=1e30, steps=9, repeats=2, early_stop=False)
    )
    assert math.isnan(report.series["range"]["loss"][-1])
    assert math.isfinite(report.series["repeats"]["loss"][0])
    assert len(warm_python) == 1


def test_a_diverged_hidden_state_does_not_reach_the_next_trial():
    target = script("""
        hidden = torch.zeros(3)
        for epoch in range(4):
            for inputs, targets in train:
                outputs = model(inputs) + hidden
                hidden = outputs.detach().mean(0)
                optimizer.zero_grad()
                F.cross_entropy(outputs, targets).backward()
                optimizer.step()
        """)
    series = tp.run(target, tp.LrRange(end_lr=1e30, steps=9, repeats=2, early_stop=False)).series
    assert math.isnan(series["range"]["loss"][-1])
    assert math.isfinite(series["repeats"]["loss"][0])


def test_a_loader_that_is_made_in_each_epoch_is_fed_and_named():
    target = script("""
        for start in (0, 0):
            for batch in DataLoader(TensorDataset(x[start:256], y[start:256]), 16):
                learn(*batch)
        """)
    assert curve(target) == pytest.approx(curve(equivalent_workload()), rel=1e-5)
    assert codes(real_run(target)) == ["script_data_repeats"]


def test_an_endless_source_with_no_validation_is_searched():
    loop = IN_A_CLASS.replace("== 30", "== 200").replace("model(held_out.next_batch()[0])", "")
    report = tp.run(script(loop), tp.LrSearch(budget=2))
    assert "script_no_validation" in codes(report)
    assert report.values["lr"] > 0.02


@pytest.mark.full
def test_no_decay_is_advised_for_a_loop_with_no_end(monkeypatch):
    monkeypatch.setattr(process, "DRY_RUN_SECONDS", 0.05)
    target = script("while True:\n    for batch in train:\n        learn(*batch)", args="--lr 1e-5")
    command = tp.run(target, tp.Checkup(budget=0.08)).recipe.command
    assert command.startswith("python train.py --lr ")


def test_an_optimizers_own_hook_runs_once_in_a_step():
    shrink = "optimizer.register_step_post_hook(lambda *_: model[0].bias.data.mul_(0.5))"
    described = equivalent_workload()
    exec(shrink, dict(described))
    assert curve(script(SET_UP, shrink, EPOCHS)) == pytest.approx(curve(described), rel=1e-5)


def test_nothing_after_the_loop_runs():
    loop = textwrap.indent(EPOCHS, "    ")
    target = script(f"try:{loop}finally:\n    os.kill(os.getpid(), 9)")
    assert real_run(target).steps == 64


@pytest.mark.parametrize("around", ["if True:", "with torch.enable_grad():"])
@pytest.mark.parametrize("steps", [None, 64])
def test_an_error_at_an_epochs_end_is_an_error(around, steps):
    loop = textwrap.indent(EPOCHS.replace("evaluate()", "[a for a, b, c in val]"), "    ")
    with pytest.raises(tp.WorkloadError, match=r"After step 16, .* not enough values") as raised:
        real_run(script(around + loop, steps=steps))
    assert "for a, b, c in val" in explain(raised.value).traceback


def test_an_error_that_only_the_dry_runs_shortcuts_cause_is_ignored():
    check = "assert len({a.sum().item() for a, _ in val}) == 2"
    assert real_run(script(EPOCHS.replace("evaluate()", check))).steps == 64


def test_validation_that_a_sampler_splits_off_is_found():
    split = """
        rows, pick = TensorDataset(x, y), torch.utils.data.SubsetRandomSampler
        train = DataLoader(rows, 16, sampler=pick(range(160)))
        val = DataLoader(rows, 32, sampler=pick(range(160, 320)))
        """
    assert real_run(script(SET_UP, split, EPOCHS)).evidence["validation"].endswith("of 5 batches")


def test_the_engine_does_not_move_a_scripts_batches_to_its_device():
    with opened(script(EPOCHS)) as found:
        trainer = on_ranks(Trainer)(found.workload, torch.device("meta"), 0, "memory")
        assert math.isfinite(trainer.read_loss(trainer.next_batch()))


LONG_EPOCHS = """
class Rows:
    __len__ = lambda self: 16 * 600_000
    __getitem__ = lambda self, i: (x[i % 256], y[i % 256])

train = DataLoader(Rows(), 16)
"""


@pytest.mark.parametrize(
    ("scheduler", "each_step", "each_epoch", "shares"),
    [
        ("StepLR(optimizer, 30, 0.1)", "", "scheduler.step()", [1, 0.1, 0.01]),
        ("CosineAnnealingLR(optimizer, 54e6)", "scheduler.step()", "", [0.854, 0.5, 0.146]),
        (
            "ConstantLR(optimizer)",
            "lr = args.lr * (1 - (epoch + i / 6e5) / 90)",
            "",
            [0.75, 0.5, 0.25],
        ),
    ],
    ids=["by-epochs", "by-steps", "by-hand"],
)
@pytest.mark.full
def test_an_epoch_that_outlasts_the_dry_run(scheduler, each_step, each_epoch, shares, monkeypatch):
    monkeypatch.setattr(process, "DRY_RUN_SECONDS", 1.0)
    loop = f"""
        scheduler = torch.optim.lr_scheduler.{scheduler}
        for epoch in range(90):
            for i, batch in enumerate(train):
                {each_step.replace("lr =", "optimizer.param_groups[0]['lr'] =")}
                learn(*batch)
            {each_epoch}
        """
    run = real_run(script(SET_UP, LONG_EPOCHS, loop))
    assert run.steps == 54_000_000
    quarters = [run.lrs[len(run.lrs) * quarter // 4] / 0.01 for quarter in (1, 2, 3)]
    assert quarters == pytest.approx(shares, rel=0.01)


@pytest.mark.parametrize(
    ("each_step", "steps"),
    [("scheduler.step()", 600_000), ("if i + 1 == max_steps: break", 500_000)],
    ids=["scheduled", "limited"],
)
@pytest.mark.full
def test_a_run_of_one_epoch_is_not_taken_to_end_with_the_dry_run(each_step, steps, monkeypatch):
    monkeypatch.setattr(process, "DRY_RUN_SECONDS", 0.5)
    loop = f"""
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 600_000)
        {"max_steps = 500_000" * ("max_steps" in each_step)}
        for epoch in range(1):
            for i, batch in enumerate(train):
                learn(*batch)
                {each_step}
        """
    assert real_run(script(SET_UP, LONG_EPOCHS, loop)).steps == steps


def test_early_stopping_is_reported_and_the_planned_length_is_used():
    run = real_run(
        script("""
        scheduler, best, waited = torch.optim.lr_scheduler.StepLR(optimizer, 5), 1e9, 0
        for epoch in range(10):
            for batch in train:
                learn(*batch)
            scheduler.step()
            loss = evaluate()
            best, waited = min(best, loss), 0 if loss < best else waited + 1
            if waited == 2:
                break
        """)
    )
    assert run.lrs == pytest.approx([0.01] * 80 + [0.001] * 80)
    assert codes(run) == ["script_length_assumed"]


def test_a_length_that_is_assumed_is_not_given_with_confidence():
    target = script(EPOCHS + "    if epoch == 2: break", args="--epochs 20 --lr 0.1")
    report = tp.run(target, tp.Checkup())
    assert "script_length_assumed" in codes(report)
    assert {each.name: each.confidence for each in report.recipe.settings}["steps"] == "low"


def test_a_loop_that_ends_by_the_clock_is_not_counted():
    timed = """
        import time
        deadline = time.process_time() + 0.2
        while time.process_time() < deadline or len(optimizer.state) < 9:
            learn(x, y)
            optimizer.state[len(optimizer.state)] = {}
        """
    run = real_run(script(timed))
    assert run.steps == 10_000
    assert "trains for a length of time" in run.notes[0].message


@pytest.mark.parametrize(
    ("loaders", "batches"),
    [
        ("train_again, val", 2),
        ("train_again,", 2),
        ("unlabelled,", None),
    ],
)
def test_validation_data_is_chosen_by_name_and_must_suit_the_loss(loaders, batches):
    target = script(f"""
        train_again = DataLoader(TensorDataset(x[:256], y[:256]), 64)
        unlabelled = DataLoader(TensorDataset(x), 64)
        for epoch in range(2):
            for batch in train:
                learn(*batch)
            with torch.no_grad():
                [model(batch[0]) for loader in ({loaders}) for batch in loader]
        """)
    with opened(target) as found:
        assert (found.workload.val and len(found.workload.val)) == batches


def test_a_plateau_and_an_annealed_loss_are_named():
    run = real_run(
        script("""
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        for epoch in range(4):
            for inputs, targets in train:
                optimizer.zero_grad()
                outputs = model(inputs)
                (F.cross_entropy(outputs, targets) + epoch * outputs.square().sum()).backward()
                optimizer.step()
            scheduler.step(evaluate())
        """)
    )
    assert run.lrs == [0.01] * 64
    assert codes(run) == ["script_schedule_assumed", "script_loss_changes"]


@pytest.mark.full
def test_a_run_that_outlasts_the_dry_run_is_extrapolated(monkeypatch):
    monkeypatch.setattr(process, "DRY_RUN_SECONDS", 0.05)
    run = real_run(script(PREFETCHING, args="--epochs 10000"))
    assert run.steps == 100_000
    assert run.lrs[75_000] == pytest.approx(0.0025)
    assert real_run(script(EPOCHS, args="--epochs 10000")).steps == 160_000
    endless = "while True:\n    learn(x, y)"
    assert "--run-steps" in real_run(script(endless)).notes[0].message
    assert real_run(script(endless, steps=77_000)).steps == 77_000


def test_a_checkup_starts_the_script_twice_and_its_command_applies_the_whole_recipe(warm_python):
    report = tp.run(script(SLICING, args="--epochs 50"), tp.Checkup(budget=0.5))
    values = {setting.name: setting.value for setting in report.recipe.settings}
    assert report.recipe.command == (
        f"trainprobe exec --decay {values['schedule']} --run-steps 400 --warmup "
        f"{values['warmup_steps']} -- python train.py --epochs 50 --lr {values['lr']:.3g}"
    )
    assert len(warm_python) == 2
    assert "stage_failed" not in codes(report)
    reasons = {setting.name: setting.reason for setting in report.recipe.settings}
    assert "only if a flag sets it" in reasons["batch_size"]


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        ("", "no factory `workload`, and as a script it ended without a training step"),
        ("learn(x, y)", "ended after 1 step"),
        ("open('absent.csv')", r"FileNotFoundError.*train.py, line \d+"),
        ("parser.parse_args(['--bad'])", "unrecognized arguments: --bad"),
        ("for _ in range(9): F.cross_entropy(model(x), y).backward()", "steps no torch.optim"),
        (
            """
            while True:
                policy = torch.distributions.Categorical(logits=model(x))
                action = policy.sample()
                (-policy.log_prob(action) * (action == y)).mean().backward()
                optimizer.step()
            """,
            "draws its data from the model",
        ),
    ],
    ids=["none", "short", "raises", "flag", "manual", "agent"],
)
def test_the_error_explains_why_a_script_cannot_be_probed(loop, words):
    with pytest.raises(tp.WorkloadError, match=words):
        tp.run(script(loop), tp.LrRange())
