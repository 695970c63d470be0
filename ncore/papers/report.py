"""How notebooks hand figures, tables and numbers to the book, in one style."""

import base64
import html
import io
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML, display
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter
from myst_nb import glue
from PIL import Image

from ncore.studies.statistics import Estimate, summarize

# Okabe and Ito's colour-blind-safe palette
GREY, BLUE, ORANGE, RED, GREEN, PINK, SKY = "#4d4d4d", "#0072b2", "#e69f00", "#d55e00", "#009e73", "#cc79a7", "#56b4e9"
_STYLE: Any = {
    "axes.prop_cycle": plt.cycler(
        color=[GREY, BLUE, ORANGE, RED, GREEN, PINK, SKY], linestyle=["-", "-", "--", "-.", "--", "-", ":"]
    ),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.color": "#ececec",
    "figure.dpi": 150,
    "figure.facecolor": "white",
    "font.size": 9.5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.7,
    "lines.markersize": 4,
    "image.cmap": "cividis",
}


def panels(columns: int = 1, rows: int = 1, height: float = 3.2, **options: Any) -> tuple[Figure, Any]:
    """Return a new figure in the book's style, and its axes."""
    plt.switch_backend(plt.get_backend())  # a notebook's back end applies its own style when it starts
    plt.rcParams.update(_STYLE)
    return plt.subplots(rows, columns, figsize=(7.2, height), layout="constrained", **options)


def percent_axis(axis: Any) -> None:
    axis.set_major_formatter(PercentFormatter(1))


def log_x(ax: Any, ticks: Sequence[float]) -> None:
    """Make the x axis logarithmic, with plain labels at `ticks`."""
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.xaxis.set_minor_formatter(NullFormatter())


def figure(name: str, drawn: Figure) -> None:
    """Show a figure, and keep it for a `glue:figure` directive."""
    glue(name, drawn)
    plt.close(drawn)


def say(**values: Any) -> None:
    """Keep values, as text, for `glue:text` roles in the prose."""
    for name, value in values.items():
        glue(name, str(value), display=False)


def table(rows: pd.DataFrame | Mapping[Any, Mapping[str, Any]], index: str = "") -> None:
    """Show a table, given as a frame or as a dict of rows. Its text stays text: neither HTML nor mathematics."""
    frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame.from_dict(dict(rows), orient="index")
    frame = frame.rename_axis(index=None, columns=index or None)
    markup = frame.to_html(border=0, na_rep="", classes="tex2jax_ignore mathjax_ignore")
    display({"text/html": markup, "text/plain": frame.to_string()}, raw=True)


def gains(runs: pd.DataFrame, baseline: Any, metric: str = "loss", over: str = "all") -> dict[Any, Estimate]:
    """Return `summarize`'s gains as estimates. An arm with diverged runs has none: its survivors would flatter it."""
    summary = summarize(runs, baseline, metric, over)
    estimates = summary[["gain", "low", "high"]].mask(summary["diverged"] > 0)
    return {arm: Estimate(*row) for arm, row in zip(summary.index, estimates.to_numpy(), strict=True)}


def series(estimates: Sequence[Estimate]) -> Estimate:
    """Join estimates into one of lists, for `band`."""
    return Estimate(*map(list, zip(*estimates, strict=True)))


def frames(name: str, alt: str, draw: Callable[..., Figure], sliders: Mapping[str, Sequence[Any]]) -> None:
    """Show `draw(*values)` under one slider for each argument. Every frame is drawn now, so no kernel is needed."""
    images = [_data_url(draw(*values)) for values in itertools.product(*sliders.values())]
    controls, start = "", 0
    for label, values in sliders.items():
        middle, start = len(values) // 2, start * len(values) + len(values) // 2
        controls += (
            f'<label>{html.escape(label)} <input type="range" max="{len(values) - 1}" value="{middle}" '
            f'autocomplete="off"></label>'
        )
    script = (
        "let i = 0; for (const s of this.querySelectorAll('input')) i = i * (+s.max + 1) + +s.value;"
        "this.querySelector('img').src = JSON.parse(this.dataset.frames)[i];"
    )
    markup = (
        f'<div class="ncore-frames" data-frames="{html.escape(json.dumps(images))}" oninput="{script}">'
        f'<img src="{images[start]}" alt="{html.escape(alt)}">{controls}</div>'
    )
    glue(name, HTML(markup))


def _data_url(drawn: Figure) -> str:
    full, small = io.BytesIO(), io.BytesIO()
    drawn.savefig(full, dpi=120, format="tiff")
    plt.close(drawn)
    Image.open(full).convert("RGB").save(small, "webp", quality=80)
    return "data:image/webp;base64," + base64.b64encode(small.getvalue()).decode()
