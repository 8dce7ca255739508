"""The page's text, table and charts."""

from typing import NamedTuple

import numpy as np

from geocount.arrays import Array
from geocount.surveying.output import wording
from geocount.surveying.output.content import Content
from geocount.surveying.output.text import render
from geocount.surveying.output.web.map_data import data_url, map_features, map_imagery

_CHARTS = {"spacing_m": "Spacing to the next tree", "crown_m": "Crown diameter", "height_m": "Height"}
_MOST_BARS, _BARS_PER_TICK = 30, 5
_CHART_PERCENTILES = (0.5, 99.5)
# Where all values are alike, narrower bars would chart the noise.
_LEAST_RANGE_M = 0.5


class Histogram(NamedTuple):
    """`bars` have a height and `ticks` a place, as shares of the chart, and each has a label."""

    bars: list[tuple[float, str]]
    ticks: list[tuple[float, str]]
    most: int
    median_m: float


def make_page(content: Content) -> bytes:
    trees, blocks = content.tables.trees, content.tables.blocks
    columns = [column for column in wording.block_columns(content) if not column.detail]
    cells = zip(*(column.cells(content) for column in columns), strict=True)
    measured = {title: trees[name].dropna().to_numpy(float) for name, title in _CHARTS.items() if name in trees}
    return render(
        "web/report.html",
        cover=content.cover,
        logo=content.cover.logo and data_url(content.cover.logo, "image/png"),
        trust=wording.trust(content),
        figures=wording.figures(content),
        charts={title: _histogram(values) for title, values in measured.items() if len(values)},
        blocks_heading=wording.blocks_heading(content),
        columns=columns,
        blocks=zip(cells, content.slivers, blocks["verdict_reason"].fillna(""), strict=True),
        any_sliver=content.slivers.any(),
        method=wording.method(content),
        features=map_features(content),
        imagery=map_imagery(content),
        number=wording.number,
    ).encode()


def _histogram(values_m: Array) -> Histogram:
    """Bars of a round width, over all but the outermost values."""
    low, high = np.percentile(values_m, _CHART_PERCENTILES)
    least_m = max(high - low, _LEAST_RANGE_M) / _MOST_BARS
    round_widths_m = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(least_m))
    width_m = round_widths_m[round_widths_m >= least_m][0]
    first_tick, last_tick = np.floor(np.array([low, high]) / (width_m * _BARS_PER_TICK)) + np.array([0, 1])
    edges = np.arange(first_tick * _BARS_PER_TICK, last_tick * _BARS_PER_TICK + 1) * width_m
    counts = np.histogram(values_m, edges)[0].tolist()
    most = max(*counts, 1)
    return Histogram(
        [
            (count / most, f"{start:.4g} to {end:.4g} m: {wording.counted(count, 'tree')}")
            for count, start, end in zip(counts, edges, edges[1:], strict=False)
        ],
        [(index / len(counts), f"{edges[index]:.4g}") for index in range(0, len(edges), _BARS_PER_TICK)],
        most,
        float(np.median(values_m)),
    )
