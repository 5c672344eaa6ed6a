"""Every rule, causes before their symptoms. To add one, write its check and give it a line."""

from trainprobe.probes.diagnose import data_rules as data
from trainprobe.probes.diagnose import gradient_rules as gradient
from trainprobe.probes.diagnose import model_rules as model
from trainprobe.probes.diagnose import rate_rules as rate
from trainprobe.probes.diagnose.rule import Rule

_STALL = ("lr_too_low",)
_FADING = ("no_gradient", "vanishing_gradient", "epsilon_damping", *_STALL)
_WRECKAGE = ("non_finite_value", "dead_units", "loss_spike")
_BLOW_UP = ("lr_too_high", "clipping_too_hard", *_WRECKAGE, *_FADING)

_IN_WORDS = {
    "broadcast_target": "the targets' shape does not match the output's",
    "clipping_too_hard": "clipping cuts nearly every step",
    "dead_units": "many units never fire",
    "double_softmax": "softmax is applied twice",
    "epsilon_damping": "the optimizer's epsilon shrinks its steps",
    "examples_mixed": "the examples of a batch leak into each other",
    "exploding_gradient": "the gradient explodes",
    "loss_spike": "the loss spikes",
    "lr_too_high": "the learning rate is too high",
    "lr_too_low": "the learning rate is too low",
    "no_gradient": "some layers get no gradient",
    "non_finite_input": "the data holds NaN or infinity",
    "non_finite_value": "training produces NaN or infinity",
    "not_in_optimizer": "the optimizer lacks some layers",
    "script_gradients_pile_up": "the gradients are never cleared",
    "unscaled_input": "the inputs are not scaled",
    "unshuffled_data": "the data is not shuffled",
    "updates_rounded_away": "half precision rounds the updates away",
    "vanishing_gradient": "the gradient vanishes",
}

#: Of several rules with one code, the first that finds something speaks.
RULES = [
    Rule("non_finite_input", "bug", data.non_finite_input),
    Rule("non_finite_value", "bug", model.non_finite_at_once),
    Rule("broadcast_target", "bug", model.broadcast_target, ("lr_too_high", *_WRECKAGE, *_STALL)),
    Rule("double_softmax", "bug", model.double_softmax, _FADING[1:]),
    Rule("examples_mixed", "bug", model.examples_mixed, _FADING[1:]),
    Rule("not_in_optimizer", "bug", model.not_in_optimizer, _STALL),
    Rule("no_gradient", "bug", model.no_gradient, _STALL),
    Rule("unscaled_input", "warning", data.unscaled_input, ("exploding_gradient", *_BLOW_UP)),
    Rule("unshuffled_data", "bug", data.unshuffled_data, ("lr_too_high", *_WRECKAGE, *_STALL)),
    Rule("exploding_gradient", "bug", gradient.exploding_gradient, _BLOW_UP),
    Rule("dead_units", "warning", model.dead_from_the_start, _FADING),
    Rule("no_gradient", "bug", model.zero_gradient, _FADING),
    Rule("vanishing_gradient", "bug", gradient.vanishing_gradient, _FADING),
    Rule("clipping_too_hard", "warning", gradient.clipping_too_hard, ("epsilon_damping", *_STALL)),
    Rule("epsilon_damping", "bug", gradient.epsilon_damping, _STALL),
    Rule("updates_rounded_away", "warning", gradient.updates_rounded_away, _STALL),
    Rule("lr_too_high", "tuning", rate.lr_too_high, _WRECKAGE),
    Rule("non_finite_value", "bug", model.non_finite_value, ("loss_spike",)),
    Rule("lr_too_low", "tuning", rate.lr_too_low),
    Rule("no_gradient", "warning", model.unused_layers),
    Rule("dead_units", "warning", model.dead_after_training),
    Rule("loss_spike", "warning", rate.loss_spike),
]


def in_words(code: str) -> str:
    """For a headline.

    >>> in_words("double_softmax")
    'softmax is applied twice (double_softmax)'
    >>> {rule.code for rule in RULES} <= _IN_WORDS.keys()
    True
    """
    return f"{_IN_WORDS[code]} ({code})"
