"""Every rule, with causes before their symptoms. To add one, write its check and list it here."""

from trainprobe.probes.diagnose import data_rules as data
from trainprobe.probes.diagnose import gradient_rules as gradient
from trainprobe.probes.diagnose import lr_rules as lr
from trainprobe.probes.diagnose import model_rules as model
from trainprobe.probes.diagnose.rule import Rule

_STALL = ("lr_too_low",)
_FADING = ("no_gradient", "vanishing_gradient", "epsilon_damping", *_STALL)
_DAMAGE = ("non_finite_value", "dead_units", "loss_spike")
_DIVERGENCE = ("lr_too_high", "clipping_too_hard", *_DAMAGE, *_FADING)

_DESCRIPTIONS = {
    "broadcast_target": "the targets' shape does not match the output's",
    "clipping_too_hard": "clipping cuts nearly every step",
    "dead_units": "many units are never active",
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
    "not_in_optimizer": "some layers are missing from the optimizer",
    "script_gradients_pile_up": "the gradients are never cleared",
    "unscaled_input": "the inputs are not scaled",
    "unshuffled_data": "the data is not shuffled",
    "updates_rounded_away": "half precision rounds the updates away",
    "vanishing_gradient": "the gradient vanishes",
}

#: If several rules share a code, only the first that finds something is reported.
RULES = [
    Rule("non_finite_input", "bug", data.non_finite_input),
    Rule("non_finite_value", "bug", model.non_finite_at_once),
    Rule("broadcast_target", "bug", model.broadcast_target, ("lr_too_high", *_DAMAGE, *_STALL)),
    Rule("double_softmax", "bug", model.double_softmax, _FADING[1:]),
    Rule("examples_mixed", "bug", model.examples_mixed, _FADING[1:]),
    Rule("not_in_optimizer", "bug", model.not_in_optimizer, _STALL),
    Rule("no_gradient", "bug", model.no_gradient, _STALL),
    Rule("unscaled_input", "warning", data.unscaled_input, ("exploding_gradient", *_DIVERGENCE)),
    Rule("unshuffled_data", "bug", data.unshuffled_data, ("lr_too_high", *_DAMAGE, *_STALL)),
    Rule("exploding_gradient", "bug", gradient.exploding_gradient, _DIVERGENCE),
    Rule("dead_units", "warning", model.dead_from_the_start, _FADING),
    Rule("no_gradient", "bug", model.zero_gradient, _FADING),
    Rule("vanishing_gradient", "bug", gradient.vanishing_gradient, _FADING),
    Rule("clipping_too_hard", "warning", gradient.clipping_too_hard, ("epsilon_damping", *_STALL)),
    Rule("epsilon_damping", "bug", gradient.epsilon_damping, _STALL),
    Rule("updates_rounded_away", "warning", gradient.updates_rounded_away, _STALL),
    Rule("lr_too_high", "tuning", lr.lr_too_high, _DAMAGE),
    Rule("non_finite_value", "bug", model.non_finite_value, ("loss_spike",)),
    Rule("lr_too_low", "tuning", lr.lr_too_low),
    Rule("no_gradient", "warning", model.unused_layers),
    Rule("dead_units", "warning", model.dead_after_training),
    Rule("loss_spike", "warning", lr.loss_spike),
]


def in_words(code: str) -> str:
    """Describe a finding's code for a summary.

    >>> in_words("double_softmax")
    'softmax is applied twice (double_softmax)'
    >>> {rule.code for rule in RULES} <= _DESCRIPTIONS.keys()
    True
    """
    return f"{_DESCRIPTIONS[code]} ({code})"
