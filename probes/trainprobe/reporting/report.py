"""`Report`: a probe's result, with methods to apply, show, save and load it."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from typing_extensions import Self

from trainprobe.errors import OptionError, ProbeError
from trainprobe.learning_rates import LearningRates
from trainprobe.redaction import Mask, redact, secrets_in
from trainprobe.reporting import html
from trainprobe.reporting.fold import ReportData


class Report(ReportData):
    """The result of a probe, as `tp.run` returns it.

    A probe that was cut short has a partial report, whose `cost` is `None`. In JSON, NaN and the
    infinities are written as strings, and `text_columns` lists the columns that really are text.

    Attributes:
        summary: The answer, in a sentence or two.
        values: The measured values, by name. A nested stage's are named `stage/name`.
        findings: Notes, warnings and errors, each with a `code` and a `message`.
        recipe: The advised settings, from a checkup or a study.
        series: The data behind the charts, as tables of equally long columns.

    Example:
        Run a probe, and keep its report:

            report = tp.run("fashion", tp.LrRange())
            print(report.summary, report.values["lr"])
            report.save("report.html")
    """

    def apply(self, optimizer: Any) -> bool:
        """Set an optimizer's learning rate to the advised one, keeping its groups' ratios.

        Call this before you create a scheduler.

        Args:
            optimizer: A torch optimizer, or a list of them.

        Returns:
            `True` if it was set. `False` if the report has no learning rate; then nothing changes.

        Example:
            Apply the result of a range test:

                tp.run(workload, tp.LrRange()).apply(optimizer)
        """
        lr = self.values.get("lr")
        if not isinstance(lr, int | float):
            return False
        rates = LearningRates(
            list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer]
        )
        rates.set(lr)
        for group in rates.groups:
            group.pop("initial_lr", None)  # or the next scheduler would start from that
        return True

    def show(self) -> None:
        """Print the report. In a notebook, display it with its charts."""
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if hasattr(shell, "kernel"):
            sys.modules["IPython.display"].display(self)
        else:
            from trainprobe.reporting.terminal import print_report  # rich is slow to import

            print_report(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the report, with secrets in its command and params masked.

        Args:
            path: A `.html` file, which opens with no network, or a `.json` file for `load`.

        Raises:
            OptionError: The path has another suffix.

        Example:
            Save a page to share:

                report.save("report.html")
        """
        file = Path(path)
        if file.suffix.lower() not in (".html", ".json"):
            raise OptionError(f"A report is saved as .html or .json, and {file.name} is neither.")
        as_html = file.suffix.lower() == ".html"
        text = self.masked().model_dump_json()
        file.write_text(html.page(text, self._title) if as_html else text, encoding="utf-8")

    def masked(self) -> Self:
        """Return a copy to share, in which secrets in the command and the params are masked."""
        secrets = secrets_in(shlex.split(str(self.workload.get("command", ""))))
        fields = self.model_dump(exclude={"series"})
        fields |= {name: redact(fields[name], secrets) for name in ("params", "options")}
        masked = self.model_validate(Mask(secrets).json(fields) if secrets else fields)
        return masked.model_copy(update={"series": self.series})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Load a report from a JSON file.

        Args:
            path: A file that came from `save`, from `--json` or from the API.

        Returns:
            The report.

        Raises:
            ProbeError: The file is not a report, or has a newer format.

        Example:
            Read the output of `trainprobe run train.py --json > report.json`:

                report = tp.Report.load("report.json")
        """
        content = Path(path).read_bytes()
        try:
            # Let json detect the encoding, since PowerShell's `>` writes UTF-16.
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
