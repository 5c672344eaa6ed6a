"""Renders a report as one self-contained web page, using the dashboard's scripts."""

import json
import re
from html import escape
from importlib.util import find_spec
from pathlib import Path

from trainprobe.errors import ProbeError

_STATIC = Path(__file__).parent / "static"
# In dependency order, so that they can be joined into one script with their imports removed.
_MODULES = (
    "dom",
    "format",
    "fold",
    "axes",
    "averages",
    "shades",
    "merging",
    "figure",
    "values",
    "chart-card",
    "report-view",
    "trials",
    "saved",
)
_IMPORT = re.compile(r"^import [^;]+;$", re.MULTILINE)


def plotly_script() -> Path:
    spec = find_spec("plotly")  # finding a package does not import it
    if not (spec and spec.origin):
        raise ProbeError("A report's web page needs plotly. Install it: pip install plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


def page(report_json: str, title: str, preface: str = "", console: str = "") -> str:
    """Return the page, with the HTML `preface` above the report and the text `console` below."""
    scripts = "\n".join((_STATIC / f"{name}.js").read_text("utf-8") for name in _MODULES)
    # Escape `<`, so that user text cannot close the script element.
    data, output = (text.replace("<", "\\u003c") for text in (report_json, json.dumps(console)))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<link rel="icon" href="data:,">
<style>{(_STATIC / "report.css").read_text("utf-8")}</style>
</head>
<body>
<main class="stack"><h1>{escape(title)}</h1>{preface}</main>
<script id="report" type="application/json">{data}</script>
<script id="output" type="application/json">{output}</script>
<script>{plotly_script().read_text("utf-8")}</script>
<script type="module">{_IMPORT.sub("", scripts)}</script>
</body>
</html>
"""


def frame(report_json: str, title: str) -> str:
    """Return the page in an iframe, which keeps its scripts and styles apart from a notebook's."""
    return (
        f'<iframe title="{escape(title)}" style="width: 100%; height: 760px; border: 0" '
        f'srcdoc="{escape(page(report_json, title))}"></iframe>'
    )
