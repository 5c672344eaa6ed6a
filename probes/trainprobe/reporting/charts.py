"""Descriptions of charts. They name columns and hold no data; `static/figure.js` draws them."""

from typing import Literal

from pydantic import BaseModel, FiniteFloat

from trainprobe.reporting.wire import Text


class Axis(BaseModel):
    """With `clip_divergence`, values far above the first may leave the top of the chart."""

    title: Text
    log: bool = False
    span: tuple[FiniteFloat, FiniteFloat] | None = None
    clip_divergence: bool = False
    unit: Literal["bytes"] | None = None


class Trace(BaseModel):
    """Two columns of a series. `split` names a text column, and draws a line for each value.

    With `z`, the trace is a heatmap of that column, and `y` may be text. Its colours follow the
    chart's `colour` axis, as do lines with a `shade`, which names a column of numbers. Points whose
    `y` is text each have a row. `points` are joined from left to right, and `dots` are not.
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
    #: It shows the answer, and so stands before the charts that were drawn on the way there.
    leads: bool = False
