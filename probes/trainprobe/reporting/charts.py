"""Descriptions of charts. They name columns and hold no data; `static/figure.js` draws them."""

from typing import Literal

from pydantic import BaseModel, FiniteFloat

from trainprobe.reporting.wire import Text


class Axis(BaseModel):
    """An axis. With `clip_divergence`, it does not stretch to values far above the first."""

    title: Text
    log: bool = False
    span: tuple[FiniteFloat, FiniteFloat] | None = None
    clip_divergence: bool = False
    unit: Literal["bytes"] | None = None


class Trace(BaseModel):
    """A line, a set of points or a heatmap, drawn from the columns `x` and `y` of a series.

    `split` names a text column, and draws one line for each of its values. `shade` names a
    numeric column that colours those lines. `z` names a column to draw as a heatmap. Both use
    the chart's `colour` axis. If `y` is a text column, each of its values gets a row.

    The style `points` joins its points from left to right, and `dots` does not.
    """

    series: Text
    x: Text
    y: Text
    z: Text | None = None
    label: Text = ""
    split: Text | None = None
    shade: Text | None = None
    style: Literal["line", "faint", "points", "dots"] = "line"
    second_axis: bool = False


class Marker(BaseModel):
    """A vertical line at `x`, or a band from `x` to `until`."""

    label: Text
    x: FiniteFloat
    until: FiniteFloat | None = None
    role: Literal["answer", "reference", "danger"] = "reference"


class Chart(BaseModel):
    title: Text
    caption: Text = ""
    x: Axis
    y: Axis
    second_y: Axis | None = None
    colour: Axis | None = None
    traces: list[Trace]
    markers: list[Marker] = []
    #: Whether it shows the answer, and so is placed before the other charts.
    leads: bool = False
