"""`Tune` in this process, on workloads and scripts."""

from dataclasses import replace

import pytest
from torch import nn, optim

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.scripts import EPOCHS, SET_UP, script
from tests.support.toys import batches, codes, loader, mlp, toy


class TestContract(Contract):
    probe = tp.Tune(budget=1)


pytestmark = pytest.mark.usefixtures("warm_python")


def narrow(width=1, clip="unused", broken=None):
    if width == broken:
        raise MemoryError("too wide")
    layers = nn.Linear(8, width), nn.Linear(width, 3)
    return toy(lambda: nn.Sequential(*layers), optim.AdamW, steps=64, val=batches(count=256))


def test_it_finds_a_param_and_checks_it_against_the_baseline():
    report = tp.run(narrow, tp.Tune(space={"width": [1, 2, 8]}, budget=5))
    assert report.values["width"] == 8
    assert report.values["check/best"] < report.values["check/own"]
    assert report.values["search/spent"] <= 5
    assert report.summary.startswith("Use width=8. In the final check (the whole run, on another")
    assert "params = {'width': 8}" in report.recipe.code


def test_it_leaves_a_setting_that_has_no_effect_and_says_so():
    report = tp.run(
        narrow, tp.Tune(space="width=4..8 broken=100..200", budget=5), params={"broken": 0}
    )
    width = report.values["width"]
    assert width >= 4 and report.values["broken"] == 0
    assert report.summary.startswith(f"Use width={width}. ")
    assert "Keep your `broken`, which showed no clear effect." in report.summary
    assert f"params = {{'width': {width}}} " in report.recipe.code
    assert report.recipe.settings[1].reason == "Your value. Changing it showed no clear effect."


def test_it_says_when_nothing_beat_the_baseline():
    report = tp.run(narrow, tp.Tune(space="width=1,2", budget=3), params={"width": 8})
    assert report.values["width"] == 8
    assert report.summary.startswith("Nothing beat your settings")


def test_the_baseline_is_recognised_in_any_spelling_and_batch_size_is_not_a_param():
    def factory(wide=False):
        return narrow(8 if wide else 1) | {"train": loader()}

    report = tp.run(factory, tp.Tune(space="wide=true,false batch_size=16,32", budget=3))
    assert report.recipe.settings[0].reason == "Your value is false."
    assert "params = {'wide': True} " in report.recipe.code


def test_with_no_space_it_tunes_lr_weight_decay_and_warm_up():
    report = tp.run(toy(steps=128), tp.Tune(budget=3, lr=1e-4))
    assert [setting.name for setting in report.recipe.settings] == ["lr", "weight_decay", "warmup"]
    assert report.values["lr"] > 0.01
    assert {setting.confidence for setting in report.recipe.settings} == {"low"}


def test_the_check_trains_what_the_recipes_code_sets():
    seen, optimizer = [], (workload := toy(mlp, optim.AdamW, steps=40))["optimizer"]
    keys = "lr", "betas", "weight_decay"
    optimizer.register_step_pre_hook(
        lambda o, *_: seen.append([o.param_groups[0][k] for k in keys])
    )
    space = (
        "lr=0.03,0.05 beta2=0.9..0.99 weight_decay=0.001,0.002 warmup=0.1..0.3 schedule=linear,wsd"
    )
    report = tp.run(workload, tp.Tune(space=space, budget=5, lr=1e-4))
    checked, names = [step for step in seen if step[0] > 1e-4][-40:], {"optimizer": optimizer}
    exec(report.recipe.code, names)
    for _ in range(40):
        optimizer.step()
        names["scheduler"].step()
    for trained, advised in zip(checked, seen[-40:], strict=True):
        assert advised == [pytest.approx(trained[0]), *trained[1:]]


def test_a_trial_that_fails_is_recorded_and_the_study_goes_on():
    report = tp.run(narrow, tp.Tune(space="width=2,8,9", budget=3), params={"broken": 9})
    assert report.values["width"] == 8
    assert "failed" in report.series["trials"]["state"]
    assert "MemoryError: too wide" in report.findings[codes(report).index("trials_failed")].message


def test_it_stops_with_the_cause_if_all_fail():
    with pytest.raises(tp.WorkloadError, match=r"first 2 trials failed.*TypeError"):
        tp.run(narrow, tp.Tune(space="width=wide,slim", budget=3))


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ("widht=1,2", "`widht` is no built-in.*mean `width`"),
        ("beta2=0.9,0.99", "SGD has no `beta2`"),
    ],
)
def test_a_setting_that_the_workload_lacks_is_refused(space, words):
    with pytest.raises(tp.OptionError, match=words):
        tp.run(lambda width=1: toy(mlp, optim.SGD), tp.Tune(space=space))


def test_label_smoothing_is_not_ranked_by_the_loss_that_it_changes():
    with pytest.raises(tp.OptionError, match="changes the loss itself"):
        tp.run(lambda label_smoothing=0.1: toy(), tp.Tune(space="label_smoothing=0..0.2"))


def test_an_error_from_the_listener_stops_the_study():
    def on_event(event):
        if "trial 1" in getattr(event, "label", ""):
            raise TimeoutError

    with pytest.raises(TimeoutError):
        tp.run(narrow, tp.Tune(space="width=2,8"), on_event=on_event)


GATED = SET_UP.replace(
    "args = parser.parse_args()",
    'parser.add_argument("--inputs", choices=["on", "off"], default="off")\n'
    'parser.add_argument("--blind", action="store_true")\n'
    'args = parser.parse_args()\nx, SCALE = x * (args.inputs == "on" and not args.blind), 0.5',
)


@pytest.mark.full
def test_a_script_gets_its_own_command_back_with_any_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space = {"inputs": "on,off", "lr": "0.3,0.5", "weight_decay": "0.001,0.002"}
    report = tp.run(script(GATED, EPOCHS), tp.Tune(space=space, budget=3))
    lr, decay = report.values["lr"], report.values["weight_decay"]
    assert report.recipe.command == f"python train.py --inputs on --lr {lr} --weight-decay {decay}"
    assert not report.recipe.edits
    assert report.recipe.settings[0].reason == "Your value is off."


@pytest.mark.full
def test_a_scripts_switch_is_added_or_removed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blind = replace(script(GATED, EPOCHS), args=["--blind", "--inputs", "on", "--lr", "0.5"])
    report = tp.run(blind, tp.Tune(space="blind=true,false", budget=2))
    assert report.recipe.command == "python train.py --inputs on --lr 0.5"


@pytest.mark.full
def test_a_setting_with_no_flag_is_advised_as_an_edit_with_no_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = tp.run(script(EPOCHS), tp.Tune(space="beta1=0.8,0.9", budget=2))
    assert report.recipe.command is None
    assert f"momentum, to {report.values['beta1']}." in report.recipe.edits[0]


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ("imputs=on,off", "`imputs` cannot be tuned. Did you mean `inputs`"),
        ("SCALE=1.0..2.0", "`SCALE` cannot be tuned"),
        ("blind=0..1", "`blind` is a switch"),
    ],
)
@pytest.mark.full
def test_a_flag_that_the_script_lacks_is_refused(space, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tp.OptionError, match=words):
        tp.run(script(GATED, EPOCHS), tp.Tune(space=space))


@pytest.mark.full
def test_a_script_that_trials_would_not_match_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tp.WorkloadError, match="zero_grad"):
        tp.run(script(SET_UP.replace("optimizer.zero_grad()", "pass"), EPOCHS), tp.Tune())


def test_a_check_of_an_assumed_length_gives_low_confidence(monkeypatch):
    monkeypatch.setattr("trainprobe.engine.schedules.ASSUMED_STEPS", 64)

    def unmeasured(width=1):
        return narrow(width) | {"steps": None}

    for factory, confidence in ((narrow, "medium"), (unmeasured, "low")):
        [setting] = tp.run(factory, tp.Tune(space="width=1,8")).recipe.settings
        assert (setting.value, setting.confidence) == (8, confidence)
