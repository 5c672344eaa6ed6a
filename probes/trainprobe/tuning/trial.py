"""A study's trials, as they are stored. They are its whole state."""

import math
import statistics
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat

from trainprobe.failure import Failure
from trainprobe.reporting import events
from trainprobe.reporting.wire import Text
from trainprobe.tuning.command import LENGTH, SEED, with_settings
from trainprobe.tuning.configs import ConfigKey
from trainprobe.tuning.space import Settings, Space, as_typed, parse_space

#: Trials last the real run, or that halved up to this many times.
MOST_HALVINGS = 5


class Length(BaseModel):
    """About trials of one length."""

    #: In real runs, with the scoring.
    cost: float = 1
    #: The best rate at this length over the real run's, as the rate model has it.
    rate_factor: float = 1
    #: For a launched trial: its epochs or steps.
    value: int | None = None


class Start(BaseModel):
    """What is settled before the first trial."""

    entries: tuple[Text, ...]
    #: The user's own settings, as far as they are known. `None` if they cannot be tried.
    own: Settings | None
    metric: Text
    #: -1 if more is better. Scores are stored times this, so that less is always better.
    sign: int = 1
    #: By the halvings of the real run.
    lengths: list[Length] = [Length()]
    run_examples: int = 1
    #: The rate search's answer, and the band that it gives for the best rate.
    lr: float | None = None
    band: tuple[float, float] | None = None
    #: Whether weight decay acts through rate x decay x steps, as it does in AdamW and SGD.
    is_decay_by_steps: bool = False
    #: For a script: how each setting that is a flag is spelled.
    flags: dict[str, dict[str, Any]] = {}
    #: The settings that are keys of config files.
    configs: dict[str, ConfigKey] = {}
    #: For launched trials of a command that had no `{name}`: the command with them, by role.
    commands: dict[str, list[Text]] = {}
    #: For each switch there: the words for `true` and `false`.
    switches: dict[str, dict[str, Text]] = {}
    #: Whether a check differs from the first trial in its seed.
    has_seeds: bool = True
    #: The recipe that keeps the user's own settings.
    recipe: events.Recipe | None = None
    setup: events.Setup = events.Setup()

    @cached_property
    def space(self) -> Space:
        return parse_space(self.entries)

    def in_words(self, settings: Settings) -> str:
        typed = as_typed(settings, self.entries)
        return ", ".join(f"{name}={value or repr('')}" for name, value in typed.items())

    def words_for(self, trial: "Trial", command: list[str], seed: int) -> list[str]:
        """A launched trial's command."""
        typed = as_typed((self.own or {}) | trial.settings, self.entries)
        values = {n: self.switches.get(n, {}).get(v.lower(), v) for n, v in typed.items()}
        more = {SEED: seed, LENGTH: self.lengths[trial.halvings].value}
        return with_settings(self.commands.get(trial.role, command), values | more)

    def edits_for(self, trial: "Trial") -> dict[str, dict[str, str]]:
        """By file and key, the values that differ from the user's."""
        edits: dict[str, dict[str, str]] = {}
        for name, text in as_typed(trial.settings, self.entries).items():
            if (at := self.configs.get(name)) and trial.role == "candidate":
                edits.setdefault(at.file, {})[at.key] = text
        return edits


class Outcome(BaseModel):
    #: One that is `stopped` was given up. One that is `cancelled` says nothing, and is run again.
    state: Literal["complete", "diverged", "stopped", "failed", "cancelled"]
    #: A check has one for each batch that scored it. Any other trial has their mean.
    scores: list[FiniteFloat] = []
    #: In real runs.
    spent: FiniteFloat = 0
    work: events.Cost = events.Cost()
    failure: Failure | None = None
    findings: list[events.Finding] = []
    #: From the trial whose role that is.
    start: Start | None = None
    #: From a check: how to apply its settings.
    recipe: events.Recipe | None = None
    #: From a command: whether it was too short to log the metric late in its training.
    is_too_short: bool = False
    #: From a command: whether it ended well with no such metric, as the next would too.
    lacks_metric: bool = False
    #: From a command: its best score so far, at some of its steps.
    curve: list[tuple[FiniteFloat, FiniteFloat]] = []


class Trial(BaseModel):
    number: int
    role: Literal["start", "own", "candidate"]
    #: As the real run would have them. One that is left out stays as the user has it.
    settings: Settings = {}
    #: Whether it is the winner without some of its changes, to see if those matter.
    is_ablation: bool = False
    halvings: int = 0
    #: Added to the study's seed. A trial with another than 0 is a check.
    seed: int = 0
    #: The study's, when this was asked for.
    budget: float
    #: On a server, the id of the run that trains it.
    run: str = ""
    outcome: Outcome | None = None

    @property
    def state(self) -> str | None:
        return self.outcome.state if self.outcome else None

    @property
    def scores(self) -> list[float]:
        return self.outcome.scores if self.outcome else []

    @property
    def score(self) -> float:
        return statistics.fmean(self.scores) if self.scores else math.inf

    @property
    def is_search(self) -> bool:
        """Whether it could become the winner."""
        return self.role == "candidate" and not (self.seed or self.is_ablation)

    def title(self, start: Start | None) -> str:
        if self.role == "start":
            return "the start"
        whose = "your settings" if self.role == "own" else "the winner" if self.seed else None
        whose = "the winner with fewer changes" if self.is_ablation else whose
        words = f"trial {self.number}" + (f", {whose}" if whose else "")
        again = " again" if start and not start.has_seeds else " on another seed"
        return words + again * bool(self.seed)


def length_in_words(halvings: int) -> str:
    return f"1/{2**halvings} of the run" if halvings else "the whole run"
