"""A study's decisions, with a formula in place of training."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainprobe.failure import Failure
from trainprobe.tuning.check import check_result
from trainprobe.tuning.hints import hints_about
from trainprobe.tuning.importance import shares_explained
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Length, Start, Trial, TrialOutcome

LENGTHS = [Length(cost=2**-rung) for rung in range(6)]


def new_study(budget, *entries, seed=0, **keys):
    start = Start(**{"entries": entries, "own": None, "metric": "loss"} | keys)
    outcome = TrialOutcome(state="complete", start=start)
    return Study(budget, seed, [Trial(number=0, role="start", budget=budget, outcome=outcome)])


def run_study(study, loss, slots=1, order=None):
    """Finish trials in a random `order`, and store and reload the study after each."""
    while True:
        while len(study.running) < slots and study.ask():
            pass
        if not study.running:
            return study
        trial = (order or random.Random(0)).choice(study.running)
        score = loss(trial)
        trial.outcome = (
            TrialOutcome(state="failed", failure=Failure(cause="Out of memory."))
            if score is None
            else TrialOutcome(state="complete", scores=[score], spent=2**-trial.rung)
        )
        stored = [Trial.model_validate_json(each.model_dump_json()) for each in study.trials]
        study = Study(study.budget, study.seed, stored)


def bowl(trial):
    return 1 + (trial.settings["x"] - 0.7) ** 2


@settings(max_examples=12)
@given(st.floats(1, 12), st.integers(1, 5), st.randoms())
def test_in_any_order_it_keeps_its_budget_repeats_nothing_and_checks(budget, slots, order):
    study = run_study(
        new_study(budget, "x=0..1", own={"x": 0.0}, lengths=LENGTHS), bowl, slots, order
    )
    assert budget - 1 <= study.spent <= budget
    assert len({(t.role, str(t.settings), t.rung, t.seed) for t in study.trials}) == len(
        study.trials
    )
    result = check_result(study, study.start)
    assert result.is_adopted
    assert abs(result.winner.settings["x"] - 0.7) < 0.2
    assert {(t.rung, t.seed) for t in result.checks} == {(result.baseline_checks[0].rung, 1)}


@pytest.mark.parametrize("seed", range(3))
def test_short_trials_do_not_rule_out_what_helps_in_long_runs(seed):
    def loss(trial):
        return 1 + trial.settings["dropout"] * (1 if trial.rung > 1 else -1)

    study = run_study(new_study(3, "dropout=0..0.5", seed=seed, lengths=LENGTHS), loss)
    assert study.winner.settings["dropout"] > 0.25


def test_luck_is_seldom_reported_as_gain_and_a_real_gain_is():
    def adopted(gain, seed):
        noise = random.Random(seed)
        study = new_study(10, "x=0..1", seed=seed, own={"x": 0.0})
        study = run_study(study, lambda trial: noise.gauss(10 - gain * (trial.role != "own"), 1))
        return check_result(study, study.start).is_adopted

    assert sum(adopted(0, seed) for seed in range(40)) <= 4
    assert sum(adopted(8, seed) for seed in range(10)) >= 8


def test_only_the_setting_that_has_an_effect_is_changed():
    def advised(seed):
        noise = random.Random(seed)
        study = new_study(
            5, "idle=0..1", "x=0..1", seed=seed, own={"idle": 2, "x": 0}, lengths=LENGTHS
        )
        study = run_study(study, lambda trial: bowl(trial) * noise.gauss(1, 0.02), slots=2)
        result = check_result(study, study.start)
        assert result.is_adopted and study.spent <= 5
        assert result.checks[0].settings == result.advice.settings
        return list(result.advice.settings)

    answers = [advised(seed) for seed in range(8)]
    assert all("x" in names for names in answers)
    assert answers.count(["x"]) >= 7


def test_a_change_stays_if_every_value_that_was_tried_beats_the_baseline():
    study = new_study(5, "x=0..1", "width=64,128", own={"x": 0, "width": 8}, lengths=LENGTHS)
    advice = run_study(study, lambda trial: bowl(trial) + ("width" not in trial.settings)).advice
    assert list(advice.settings) == ["x", "width"] and not advice.untested


def test_a_short_ablation_does_not_undo_a_regulariser_that_won_in_long_trials():
    def loss(trial):
        dropout = trial.settings.get("dropout", 0)
        return bowl(trial) + dropout * (0.001 if trial.rung > 1 else -1)

    study = new_study(6, "x=0..1", "dropout=0..0.5", own={"x": 0, "dropout": 0}, lengths=LENGTHS)
    assert run_study(study, loss).advice.settings["dropout"] > 0.25


def test_changes_that_no_trial_could_tell_apart_are_named():
    study = run_study(new_study(6, "x=0..1", "idle=0..1", own={"x": 0, "idle": 0}), bowl)
    assert sorted(study.advice.untested) == ["idle", "x"]


def test_a_few_choices_are_each_tried_once():
    study = run_study(new_study(20, "x=1,2", "y=a,b"), bowl, slots=3)
    assert len(study.candidates()) == 4
    assert study.winner.settings["x"] == 1


def test_failed_trials_are_skipped_unless_all_the_first_ones_fail():
    some = run_study(new_study(12, "x=0..1"), lambda t: None if t.settings["x"] < 0.4 else bowl(t))
    assert some.failure is None and "failed" in {trial.state for trial in some.trials}
    every = run_study(new_study(12, "x=0..1", own={"x": 0}), lambda trial: None)
    assert every.failure.cause == "Each of the first 4 trials failed. Out of memory."
    assert len(every.trials) == 5


def test_quick_errors_do_not_stop_a_study_whose_first_trials_still_run():
    study = new_study(12, "x=0..1")
    for trial in [study.ask() for _ in range(8)][1:]:
        trial.outcome = TrialOutcome(state="failed", failure=Failure(cause="Out of memory."))
    assert study.failure is None


@pytest.mark.parametrize(("errors", "is_adopted"), [(1, True), (9, False)])
def test_a_check_that_raises_is_run_once_more(errors, is_adopted):
    tries = []

    def loss(trial):
        tries.extend([trial] * (trial.role == "candidate" and trial.seed))
        return None if trial in tries[:errors] else bowl(trial)

    study = run_study(new_study(6, "x=0..1", own={"x": 0.0}), loss)
    assert (len(tries), check_result(study, study.start).is_adopted) == (2, is_adopted)


def test_a_choice_whose_trial_was_cancelled_is_tried_again():
    study = new_study(20, "x=1,2,3")
    for trial in iter(study.ask, None):
        trial.outcome = TrialOutcome(state="cancelled")
        if len(study.trials) > 3:
            break
    assert sorted(t.settings["x"] for t in run_study(study, bowl).candidates()) == [1, 2, 3]


def test_a_likely_mistake_in_the_space_gets_a_hint():
    def hints(*entries):
        return " ".join(hints_about(new_study(3, *entries, lengths=LENGTHS).start))

    assert "write `lr=log:1e-05..0.01`" in hints("lr=1e-5..1e-2")
    assert "Name it `lr`" in hints("--learning-rate=1,2")
    assert not hints("lr=log:1e-5..1", "head.lr=1,2", "dropout=0..0.5", "width=8..64")


def test_a_larger_budget_builds_on_the_trials_so_far():
    study = run_study(new_study(3, "x=0..1", own={"x": 0.0}, lengths=LENGTHS), bowl)
    before, study.budget = study.trials[:], study.min_budget_to_continue()
    study = run_study(study, bowl)
    assert study.trials[: len(before)] == before
    assert 3 < study.spent <= study.budget
    assert check_result(study, study.start).checks[0].rung == 0


def test_it_names_the_settings_that_mattered_and_no_others():
    def loss(trial):
        return math.log(trial.settings["lr"] / 0.01) ** 2 + 4 * (trial.settings["act"] == "b")

    study = run_study(new_study(9, "lr=log:1e-4..1", "act=a,b", "idle=0..1", lengths=LENGTHS), loss)
    assert list(shares_explained(study.start.space, study.candidates(3))) == ["lr", "act"]


def test_trials_that_were_stopped_early_do_not_hide_an_effect():
    study = run_study(new_study(9, "x=0..1"), lambda trial: trial.settings["x"])
    ranked = sorted(study.candidates(), key=lambda trial: trial.score)
    ranked[4].outcome = TrialOutcome(state="stopped")
    assert shares_explained(study.start.space, ranked)["x"] > 0.8
