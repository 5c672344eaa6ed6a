"""A study's trials, which are its whole state.

They are stored, so a renamed field keeps its old name as an alias.
"""

import math
import statistics
from functools import cached_property
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat

from trainprobe.failure import Failure
from trainprobe.reporting import events
from trainprobe.reporting.wire import Text
from trainprobe.tuning.command import LENGTH, SEED, with_settings
from trainprobe.tuning.configs import ConfigKey
from trainprobe.tuning.space import Settings, Space, as_typed, parse_space

#: The shortest trials train for 1/2**MAX_RUNG of the real run.
MAX_RUNG = 5


class Length(BaseModel):
    """What is known about the trials of one rung."""

    #: In full runs, including the evaluation.
    cost: float = 1
    #: The predicted best learning rate at this length, divided by that of the real run.
    lr_factor: float = Field(default=1, validation_alias=AliasChoices("lr_factor", "rate_factor"))
    #: For a launched trial: its epochs or steps.
    value: int | None = None


class Start(BaseModel):
    """The facts that a study's first job works out, and that all its trials rely on."""

    #: The space, as `name=values` strings.
    entries: tuple[Text, ...]
    #: The baseline's settings, as far as they are known. `None` if it cannot be trained.
    own: Settings | None
    metric: Text
    #: -1 to maximize the metric. Stored scores are multiplied by this, so lower is always better.
    sign: int = 1
    #: Indexed by rung.
    lengths: list[Length] = [Length()]
    run_examples: int = 1
    #: The learning rate search's answer, and its likely range for the best learning rate.
    lr: float | None = None
    band: tuple[float, float] | None = None
    #: Whether weight decay acts through lr x decay x steps, as it does in AdamW and SGD.
    is_decay_by_steps: bool = False
    #: For a script: how each setting that is a flag is spelled.
    flags: dict[str, dict[str, Any]] = {}
    #: The settings that are keys of config files.
    configs: dict[str, ConfigKey] = {}
    #: If the user's command had no `{name}`: for each role, the command with placeholders added.
    commands: dict[str, list[Text]] = {}
    #: For each boolean flag in those commands: the arguments that mean `true` and `false`.
    switches: dict[str, dict[str, Text]] = {}
    #: Whether trials can be given a seed. If not, the check only repeats a trial.
    has_seeds: bool = True
    #: The recipe to give if nothing beats the baseline.
    recipe: events.Recipe | None = None
    setup: events.ProbeSetup = events.ProbeSetup()

    @cached_property
    def space(self) -> Space:
        return parse_space(self.entries)

    def format_settings(self, settings: Settings) -> str:
        typed = as_typed(settings, self.entries)
        return ", ".join(f"{name}={value or repr('')}" for name, value in typed.items())

    def command_for(self, trial: "Trial", command: list[str], seed: int) -> list[str]:
        """Return the command that a launched trial runs."""
        typed = as_typed((self.own or {}) | trial.settings, self.entries)
        values = {n: self.switches.get(n, {}).get(v.lower(), v) for n, v in typed.items()}
        more = {SEED: seed, LENGTH: self.lengths[trial.rung].value}
        return with_settings(self.commands.get(trial.role, command), values | more)

    def edits_for(self, trial: "Trial") -> dict[str, dict[str, str]]:
        """Return the trial's edits to config files, by file and then by key."""
        edits: dict[str, dict[str, str]] = {}
        for name, text in as_typed(trial.settings, self.entries).items():
            if (at := self.configs.get(name)) and trial.role == "candidate":
                edits.setdefault(at.file, {})[at.key] = text
        return edits


class TrialOutcome(BaseModel):
    """How a trial ended."""

    #: A `stopped` trial counts as a bad one. A `cancelled` trial does not count, and is run again.
    state: Literal["complete", "diverged", "stopped", "failed", "cancelled"]
    #: A check keeps a score for each evaluation batch. Other trials keep only the mean.
    scores: list[FiniteFloat] = []
    #: In full runs.
    spent: FiniteFloat = 0
    work: events.Cost = events.Cost()
    failure: Failure | None = None
    findings: list[events.Finding] = []
    #: Set only by the trial whose role is `start`.
    start: Start | None = None
    #: From a check: how to apply its settings.
    recipe: events.Recipe | None = None
    #: From a command: whether it was too short to log the metric late in its training.
    is_too_short: bool = False
    #: From a command: whether it succeeded without logging the metric, as later trials would too.
    lacks_metric: bool = False
    #: From a command: its best score so far, at some of its steps.
    curve: list[tuple[FiniteFloat, FiniteFloat]] = []


class Trial(BaseModel):
    number: int
    #: `start` works out the `Start`, and `own` trains the baseline.
    role: Literal["start", "own", "candidate"]
    #: The values for the real run, whatever the rung. A missing one keeps its baseline value.
    settings: Settings = {}
    #: Whether it is the winner without some of its changes, to see if those matter.
    is_ablation: bool = False
    #: It trains for 1/2**rung of the real run.
    rung: int = Field(default=0, validation_alias=AliasChoices("rung", "halvings"))
    #: Added to the study's seed. It is above 0 only in the check.
    seed: int = 0
    #: The study's budget when this trial was created.
    budget: float
    #: On a server, the id of the run that trains it.
    run: str = ""
    outcome: TrialOutcome | None = None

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
            return "setup"
        title = f"trial {self.number}"
        if self.is_ablation:
            title += ", the winner with fewer changes"
        elif self.role == "own":
            title += ", your settings"
        elif self.seed:
            title += ", the winner"
        if self.seed:
            title += " again" if start and not start.has_seeds else " on another seed"
        return title


def length_in_words(rung: int) -> str:
    return f"1/{2**rung} of the run" if rung else "the whole run"
