"""A task's four plots, with one series for each model or subgroup."""

from collections.abc import Callable, Iterator, Mapping
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from training.evaluation.findings import GroupReport
from training.reports.writing import COLORS, MARKERS, render_svg

_LINE_STYLES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_REFERENCE_STYLE: dict[str, Any] = {"color": "#999999", "linewidth": 0.9, "zorder": 0}


class _Series(NamedTuple):
    group: GroupReport
    style: dict[str, Any]


def render_plots(groups: Mapping[str, GroupReport]) -> Iterator[tuple[str, Markup]]:
    """Yield each plot's caption and SVG, unless no group has a curve."""
    names = [name for name, group in groups.items() if group.curve]
    series = [
        _Series(groups[name], {"label": name, "color": color, "linestyle": line_style})
        for name, color, line_style in zip(names, cycle(COLORS), cycle(_LINE_STYLES))
    ]
    if not series:
        return
    for caption, draw_plot in _PLOTS_BY_CAPTION.items():
        figure = Figure((4.4, 3.5))
        figure.subplots_adjust(0.17, 0.14, 0.96, 0.97)
        axes = figure.subplots()
        draw_plot(axes, series)
        axes.legend(fontsize=9)
        yield caption, render_svg(figure)


def _draw_roc(axes: Axes, series: list[_Series]) -> None:
    for group, style in series:
        points = [(1 - point.specificity, point.sensitivity) for point in group.curve]
        axes.plot(*np.transpose([*points, (0, 0)]), **style)
    axes.plot((0, 1), (0, 1), label="Chance", **_REFERENCE_STYLE)
    _label_percent_axes(axes, "False positive rate", "Sensitivity")


def _draw_precision_recall(axes: Axes, series: list[_Series]) -> None:
    for group, style in series:
        points = [(point.sensitivity, point.ppv) for point in group.curve]
        axes.plot(*np.transpose(points), **style)
    axes.set(xlim=(0, 1), ylim=(0, None))
    _label_percent_axes(axes, "Sensitivity (recall)", "Positive predictive value (precision)")


def _draw_calibration(axes: Axes, series: list[_Series]) -> None:
    for (group, style), marker in zip(series, cycle(MARKERS)):
        rows = [(point.predicted, point.observed, *point.interval) for point in group.calibration]
        predicted, observed, lower, upper = np.reshape(rows, (-1, 4)).T
        axes.plot(predicted, observed, marker=marker, markersize=4, linewidth=1, **style)
        axes.vlines(predicted, lower, upper, style["color"], linewidth=0.8, alpha=0.6)
    axis_limit = min(1, max(axes.get_xlim()[1], axes.get_ylim()[1]))
    axes.plot((0, axis_limit), (0, axis_limit), label="Perfect", **_REFERENCE_STYLE)
    _label_percent_axes(axes, "Predicted risk", "Observed rate")


def _draw_net_benefit(axes: Axes, series: list[_Series]) -> None:
    for group, style in series:
        thresholds = [point.threshold for point in group.curve]
        axes.plot(thresholds, [100 * point.net_benefit for point in group.curve], **style)
        alert_all_benefits = [100 * point.net_benefit_of_all for point in group.curve]
        label = "Alert on everyone" if group is series[-1].group else None
        axes.plot(thresholds, alert_all_benefits, label=label, **_REFERENCE_STYLE)
    max_benefit = max(100 * group.curve[0].net_benefit for group, _ in series)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(
        ylim=(-0.1 * max_benefit, 1.05 * max_benefit),
        xlabel="Risk threshold",
        ylabel="Net benefit per 100",
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _label_percent_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set(xlabel=x_label, ylabel=y_label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


_PLOTS_BY_CAPTION: dict[str, Callable[[Axes, list[_Series]], None]] = {
    "Calibration. Calibrated risks lie on the gray diagonal.": _draw_calibration,
    "Net benefit. The model is useful where it exceeds zero and the gray line.": _draw_net_benefit,
    "ROC. A curve nearer the top left corner has better discrimination.": _draw_roc,
    "Precision and recall. Higher sensitivity costs predictive value.": _draw_precision_recall,
}
