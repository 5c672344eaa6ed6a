"""A setting that a script's command line can change. `flag_finder.py` finds them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Flag:
    """A setting of the script, and how to write it on the command line.

    A flag is either declared by a parser, or guessed from one of the script's variables. A guessed
    flag may not work, so it is tried before it is advised.
    """

    name: str
    #: `None` for a flag that was not given and has no default.
    value: float | None
    #: Each spelling, such as `--lr` or `model.lr`. The first is used to add it to a command.
    spellings: tuple[str, ...]
    #: Whether it is written as one word, `flag=value`.
    is_joined: bool = True
    #: Whether it must be added before the other arguments, as when a subcommand follows.
    goes_first: bool = False
    #: For a guessed flag: the index of its variable's scope, or -1 if it was only seen in `argv`.
    scope: int | None = None
    #: For a positional argument: its index.
    place: int | None = None
    #: For a flag whose value is not a number: that value, as text.
    text: str | None = None
    #: For a switch: the spellings that turn it off, such as `--no-amp`. There may be none.
    off: tuple[str, ...] | None = None

    @property
    def is_declared(self) -> bool:
        """Whether a parser declares it, as opposed to its being guessed."""
        return self.scope is None

    @property
    def word(self) -> str:
        """The last part of the name, in snake case."""
        last = self.name.rpartition(".")[2].strip("-").replace("-", "_")
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", last).lower()

    @property
    def number(self) -> float:
        return self.value or 0

    def is_in(self, args: Sequence[str]) -> bool:
        return self.place is not None or any(w.partition("=")[0] in self.spellings for w in args)

    def set(self, args: Sequence[str], text: str) -> list[str]:
        """Return the arguments with this value, in the flag's present place or else at the end.

        >>> flag = Flag(name="lr", value=0.1, spellings=("--lr", "-l"), is_joined=False)
        >>> flag.set(["-l", "1", "--lr=2", "--epochs", "3"], "0.5")
        ['-l', '0.5', '--lr=0.5', '--epochs', '3']
        >>> flag.set(["--epochs", "3"], "0.5")
        ['--epochs', '3', '--lr', '0.5']
        """
        words, is_there = list(args), False
        if self.place is not None:
            return [*words[: self.place], text, *words[self.place + 1 :]]
        end = words.index("--") if "--" in words else len(words)
        if self.off is not None:
            kept = [word for word in words[:end] if word not in (*self.spellings, *self.off)]
            switch = (self.spellings if text.lower() == "true" else self.off)[:1]
            return (
                [*switch, *kept, *words[end:]]
                if self.goes_first
                else [*kept, *switch, *words[end:]]
            )
        for index, word in enumerate(args[:end]):
            flag, equals, _ = word.partition("=")
            if flag.lstrip("+") in self.spellings and (equals or index + 1 < end):
                words[index + (not equals)] = f"{flag}={text}" if equals else text
                is_there = True
        new = [f"{self.spellings[0]}={text}"] if self.is_joined else [self.spellings[0], text]
        end = 0 if self.goes_first else end
        return words if is_there else [*words[:end], *new, *words[end:]]
