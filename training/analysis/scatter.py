"""A scatter plot with a text label on each group, so that it is readable without color."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.figure import Figure

from behrt.modeling.hazards import FloatArray
from training.data.array_table import IndexArray
from training.reports.writing import MARKERS, render_svg


def render_scatter_plot(
    coordinates: FloatArray, groups: IndexArray, group_names: Sequence[str], height: float = 5.5
) -> Markup:
    """`coordinates` has shape [points, 2]. Group -1 is drawn in gray, without a label."""
    figure = Figure((8, height), layout="tight")
    axes = figure.subplots()
    axes.axis("off")
    x, y = coordinates[groups < 0].T
    axes.scatter(x, y, 7, color="#c4c4c4", linewidths=0, rasterized=True)
    for index, name in enumerate(group_names):
        points = coordinates[groups == index]
        color, marker = colormaps["tab10"](index % 10), MARKERS[index // 10 % len(MARKERS)]
        x, y = points.T
        axes.scatter(x, y, 9, color=color, marker=marker, linewidths=0, alpha=0.7, rasterized=True)
        anchor = points[np.abs(points - np.median(points, axis=0)).sum(axis=1).argmin()]
        box = {"facecolor": "white", "edgecolor": color, "alpha": 0.85, "pad": 1.5}
        axes.annotate(name, anchor, (6, 6), textcoords="offset points", fontsize=9, bbox=box)
    return render_svg(figure)
