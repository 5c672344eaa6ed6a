import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainprobe.probes.lr_search.policy import Search
from trainprobe.probes.lr_search.round import Outcome, Round, tail
from trainprobe.probes.lr_search.verdict import conclude, length_correction

RUN = 2048


class Table:
    """Trials in closed form: the loss falls most at the power `best`, and is NaN from `cliff`."""

    def __init__(self, best, cliff=math.inf, budget=0.5, scale=1.0, offset=0.0, bumps=()):
        self.best, self.cliff, self.budget = best, cliff, budget
        self.scale, self.offset, self.bumps = scale, offset, bumps
        self.spent, self.asked = 0, []

    def affords(self, steps, trials=1, *, reserve=False):
        return self.spent + steps * trials <= self.budget * RUN

    def fall(self, power):
        return math.exp(-((power - self.best) ** 2) / 18) * (0.3 if power in self.bumps else 1)

    def attempt(self, power, steps, give_up_above):
        self.spent += steps
        self.asked.append((power, steps))
        if power >= self.cliff:
            return Outcome([self.offset, math.nan], [])
        noise = np.random.default_rng(0).normal(0, 0.01, steps)
        curve = noise - self.fall(power) * (1 - np.exp(-np.linspace(0, 6, steps)))
        losses = ((curve + self.offset) * self.scale).tolist()
        return Outcome(losses, tail(losses))


def verdict_of(table, first_power=-10):
    search = Search(table, min(table.budget, 0.25) * RUN, RUN)
    search.run(first_power)
    return conclude(search.rounds, RUN)


def round_of(scores):
    return Round(
        8, {power: Outcome([9.0, y], [y] * math.isfinite(y)) for power, y in scores.items()}
    )


@given(st.floats(-20, 4), st.integers(-14, -4))
def test_the_best_rate_is_found_from_any_start(best, first_power):
    verdict = verdict_of(Table(best, cliff=best + 5), first_power)
    assert abs(math.log2(verdict.lr) - best) < 0.5 and verdict.doubt is None
    assert verdict.lr_low < 2**best < verdict.lr_high < 4.01 * verdict.lr_low


@given(st.floats(-14, 0), st.integers(-40, 40), st.integers(-100, 100))
def test_the_losss_scale_and_offset_change_nothing(best, power, offset):
    changed = verdict_of(Table(best, scale=2.0**power, offset=offset))
    assert changed.lr == pytest.approx(verdict_of(Table(best)).lr, rel=1e-3)


@given(st.integers(-14, 0), st.integers(-2, 2))
def test_the_answer_keeps_its_distance_from_a_blow_up(best, gap):
    verdict = verdict_of(Table(best, cliff=best + gap))
    assert verdict.diverged_at / verdict.lr > 2.999
    assert verdict.lr <= verdict.lr_high < 2.0 ** (best + gap)


def test_an_optimizer_that_starts_slowly_keeps_further_from_a_blow_up():
    search = Search(Table(-5, cliff=-5), 0.25 * RUN, RUN)
    search.run(-10)
    verdict = conclude(search.rounds, RUN, gains=[1.0] * 110 + [4.0])
    assert verdict.diverged_at / verdict.lr > 8


def test_a_hard_first_batch_is_not_taken_for_learning():
    idle = [1.0, 0.5, 0.51, 0.5]
    scouts = Round(4, {power: Outcome(idle, tail(idle)) for power in (-20, -18, -16)})
    assert not scouts.learned_clearly
    scouts.trials[-12] = Outcome([1.0, -2, -2.01, -2], [-2.01, -2])
    assert scouts.learned_clearly


@given(st.floats(0.001, 4), st.floats(-20, 4))
def test_the_budget_is_kept_and_a_doubt_explains_any_missing_answer(budget, best):
    verdict = verdict_of(table := Table(best, budget=budget))
    assert table.spent <= budget * RUN and (verdict.lr or verdict.doubt)
    assert all(steps <= RUN for _, steps in table.asked)


def test_the_climb_goes_on_past_one_bump():
    assert verdict_of(Table(-4, bumps=[-6]), -8).lr == pytest.approx(2**-4, rel=0.3)


def test_a_larger_budget_starts_with_the_same_trials_and_adds_longer_ones():
    small, large = Table(-6, budget=0.25), Table(-6, budget=2)
    assert verdict_of(small).extrapolation > verdict_of(large).extrapolation
    assert large.asked[: len(small.asked)] == small.asked


@given(st.floats(-0.49, 0.49), st.integers(1, 3), st.integers(1, 3))
def test_the_vertex_of_a_parabola_is_exact(lowest, down, up):
    scores = {power: (power - lowest) ** 2 for power in (-down, 0, up)}
    assert round_of(scores).vertex == pytest.approx(lowest, abs=1e-9)


def test_an_infinite_neighbour_is_the_limit_of_a_bad_one():
    bad, infinite = (round_of({-1: 2, 0: 1, 1: worst}) for worst in (1e12, math.inf))
    assert bad.vertex == pytest.approx(infinite.vertex) == -0.5


@given(st.integers(0, 99))
def test_a_lead_is_the_paired_t_statistic(seed):
    ours, theirs = np.random.default_rng(seed).normal(size=(2, 12))
    lead = Outcome([0.0], ours.tolist()).lead_over(Outcome([0.0], theirs.tolist()))
    gaps = theirs - ours
    assert lead == pytest.approx(gaps.mean() / gaps.std(ddof=1) * math.sqrt(12))


def test_a_trial_in_mid_descent_is_corrected_down_and_a_level_one_up():
    def correction(speed):
        losses = np.exp(-np.linspace(0, speed, 100)).tolist()
        return length_correction(Round(100, {0: Outcome(losses, tail(losses))}))

    assert -0.75 <= correction(1) < 0 < correction(10) < correction(50) == 0.75


def test_a_spike_above_the_start_caps_the_answer_even_if_the_loss_recovers():
    calm = np.exp(-np.linspace(0, 6, 40)).tolist()
    spiky = [*calm[:15], 50.0, *(loss + 0.01 for loss in calm[16:])]
    trials = {0: Outcome(calm, tail(calm)), 1: Outcome(spiky, tail(spiky))}
    assert Round(40, trials).highest_calm == 0
    assert Round(40, trials | {1: trials[0]}).highest_calm == 1


@pytest.mark.parametrize(("winner", "diverged_at"), [(0, 1), (1, None)])
def test_a_scouts_wreck_stands_until_a_higher_rate_wins(winner, diverged_at):
    scouts = round_of({-4: 2, -2: 1, 0: math.inf})
    longer = Round(64, round_of({winner - 2: 3, winner - 1: 2, winner: 1}).trials, scouts)
    assert conclude([scouts, longer], RUN).diverged_at == diverged_at


def test_a_tie_with_the_lowest_rate_is_not_yet_a_bracket():
    assert round_of({0: 2, 1: 1, 2: 3}).is_bracketed
    marks = {0: [1.0, 2.1], 1: [2.0, 1.0], 2: [5.0, 5.0]}
    assert Round(8, {power: Outcome([9.0], m) for power, m in marks.items()}).may_be_a_bump
    assert not round_of({0: 2, 1: 1, 2: 3}).may_be_a_bump


def test_a_fall_is_clear_even_if_the_first_batch_says_little():
    untrained, trained = [20.0, 35.0] * 10, [20.0] + [1.0] * 19
    scouts = Round(20, {-20: Outcome(untrained, tail(untrained))})
    assert not scouts.learned_clearly
    assert Round(20, {-15: Outcome(trained, tail(trained))}, scouts).learned_clearly


def test_rates_that_tie_widen_the_band():
    def trial(power):
        wobble = np.random.default_rng(power + 20).normal(0, 0.1, 32)
        marks = (wobble - wobble.mean() + 1e-3 * abs(power + 6)).tolist()
        return Outcome([5.0, *marks], marks)

    rounds = [Round(steps, {power: trial(power) for power in range(-9, -2)}) for steps in (8, 128)]
    verdict = conclude(rounds, RUN)
    assert verdict.lr_high / verdict.lr_low >= 64 and verdict.confidence == "medium"
