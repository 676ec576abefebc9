"""A run's loss by step: as SVG for its folder, and as text for the terminal."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader

from harness.domain.events import Metrics

Point = tuple[float, float]
SERIES = ("loss", "held_out_loss")


@dataclass(frozen=True)
class Chart:
    series: Mapping[str, list[Point]]  # each point from 0 to 1 on both axes
    last_step: int
    lowest: float
    highest: float

    @classmethod
    def of(cls, rows: Sequence[Metrics], most_points: int) -> "Chart | None":
        series = {
            name: _thinned([(row.step, y) for row in rows if (y := getattr(row, name)) is not None], most_points)
            for name in SERIES
        }
        if not series["loss"]:
            return None
        values, last = [value for points in series.values() for _, value in points], max(1, *(row.step for row in rows))
        low, high = min(values), max(max(values), min(values) + 0.01, min(values) * 1.001, min(values) / 1.001)
        scaled = {name: [(x / last, (y - low) / (high - low)) for x, y in points] for name, points in series.items()}
        return cls(scaled, last, low, high)


def _thinned(points: list[Point], most: int) -> list[Point]:
    size = -(-len(points) // most) or 1
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(statistics.fmean(x for x, _ in group), statistics.fmean(y for _, y in group)) for group in groups]


def as_svg(rows: Sequence[Metrics]) -> str | None:
    chart = Chart.of(rows, 400)
    templates = Environment(loader=PackageLoader("harness.report"), trim_blocks=True, lstrip_blocks=True)
    return templates.get_template("loss.svg.j2").render(chart=chart) if chart else None


def as_text(rows: Sequence[Metrics], width: int = 60, height: int = 10) -> str:
    chart = Chart.of(rows, width)
    if not chart:
        return ""
    grid = [[" "] * width for _ in range(height)]
    for sign, points in zip(".o", chart.series.values(), strict=True):
        for x, y in points:
            grid[round((1 - y) * (height - 1))][round(x * (width - 1))] = sign
    labels = [f"{chart.highest:.2f}", *[""] * (height - 2), f"{chart.lowest:.2f}"]
    lines = [f"{label:>7} |{''.join(row)}".rstrip() for label, row in zip(labels, grid, strict=True)]
    return "\n".join(
        [
            *lines,
            f"{'':8}+{'-' * width}",
            f"{'':9}{'0   . training   o held out':{width - 14}}{f'step {chart.last_step}':>14}",
        ]
    )
