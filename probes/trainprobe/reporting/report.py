"""A probe's result, and the ways to apply, show, save and load it."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from typing_extensions import Self

from trainprobe.errors import OptionError, ProbeError
from trainprobe.rates import Rates
from trainprobe.redaction import Mask, redact, secrets_in
from trainprobe.reporting import html
from trainprobe.reporting.fold import ReportData


class Report(ReportData):
    """What a probe found. A run that was cut short has a partial report, with `cost` unset.

    A nested stage's values, series and charts are filed under `stage/name`. In JSON, NaN and
    infinities are spelled as text, and `text_columns` says which columns really are text.
    """

    def apply(self, optimizer: Any) -> bool:
        """Set the rate of an optimizer, or of a list of them, keeping the groups' ratios.

        Call it before making a scheduler. With no answer it changes nothing, and gives `False`.
        """
        rate = self.values.get("lr")
        if not isinstance(rate, int | float):
            return False
        rates = Rates(list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer])
        rates.set(rate)
        for group in rates.groups:
            group.pop("initial_lr", None)  # or the next scheduler would start from that
        return True

    def show(self) -> None:
        """Print the answer; in a notebook, draw the charts too."""
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if hasattr(shell, "kernel"):
            sys.modules["IPython.display"].display(self)
        else:
            from trainprobe.reporting.terminal import print_report  # rich is slow to import

            print_report(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `.html`, one file that needs no network, or `.json`, which `load` reads back."""
        file = Path(path)
        if file.suffix.lower() not in (".html", ".json"):
            raise OptionError(f"A report is saved as .html or .json, and {file.name} is neither.")
        as_html = file.suffix.lower() == ".html"
        text = self.masked().model_dump_json()
        file.write_text(html.page(text, self._title) if as_html else text, encoding="utf-8")

    def masked(self) -> Self:
        """A copy to share: the secrets among its command's arguments and its params are masked."""
        secrets = secrets_in(shlex.split(str(self.workload.get("command", ""))))
        fields = self.model_dump(exclude={"series"})
        fields |= {name: redact(fields[name], secrets) for name in ("params", "options")}
        masked = self.model_validate(Mask(secrets).json(fields) if secrets else fields)
        return masked.model_copy(update={"series": self.series})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the JSON from `save`, from `--json` or from the API."""
        content = Path(path).read_bytes()
        try:
            # json reads the encoding off the bytes: PowerShell's `>` writes UTF-16.
            report = cls.model_validate(json.loads(content))
            if "format" not in report.model_fields_set:
                raise ValueError("it has no `format`")
        except (ValueError, TypeError) as error:
            reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise ProbeError(f"{path} cannot be read as a report: {reason}.") from None
        return report

    @property
    def _title(self) -> str:
        return f"{self.options.get('kind', 'report')} of {self.workload.get('model', 'a workload')}"

    def _repr_html_(self) -> str:
        return html.frame(self.masked().model_dump_json(), self._title)

    def __repr__(self) -> str:
        return f"Report(summary={self.summary!r}, values={self.values!r})"

    __str__ = __repr__
