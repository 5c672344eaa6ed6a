import copy
import math

import pytest
import torch
from torch import optim

from trainprobe.measure.gains import measure_gains


def made(kind, **options):
    return kind([torch.ones(3, requires_grad=True)], lr=0.01, **options)


@pytest.mark.parametrize(
    ("optimizer", "gain"),
    [
        (made(optim.Adam, weight_decay=0.1), lambda step: 1),
        (made(optim.AdamW, fused=True), lambda step: 1),
        (made(optim.SGD, momentum=0.9), lambda step: (1 - 0.9**step) / 0.1),
        (made(optim.RMSprop), lambda step: 1 / math.sqrt(1 - 0.99**step)),
        (made(optim.Adagrad), lambda step: 1 / math.sqrt(step)),
    ],
)
def test_the_gains_follow_the_closed_form(optimizer, gain):
    expected = [gain(step) for step in range(1, 51)]
    assert measure_gains([optimizer], 50) == pytest.approx(expected, rel=1e-3)


def test_the_real_optimizer_and_its_hooks_are_left_alone():
    optimizer, calls = made(optim.RMSprop), []
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    before = copy.deepcopy(optimizer.state_dict())
    assert measure_gains([optimizer], 5)
    assert optimizer.state_dict() == before and not calls


def test_there_are_no_gains_for_a_used_optimizer_or_one_that_cannot_step_a_stand_in():
    used = made(optim.RMSprop)
    used.param_groups[0]["params"][0].grad = torch.ones(3)
    used.step()
    for optimizer in (used, made(optim.LBFGS), made(optim.SparseAdam)):
        assert measure_gains([optimizer], 5) == []
