"""Matplotlib, set up once: no screen, no files outside the cache, and names that stay text."""

import io
import logging
import os
import warnings
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from mlpbench.files import cache_folder

os.environ["MPLCONFIGDIR"] = str(cache_folder() / "matplotlib")  # read on import
os.environ["MPLBACKEND"] = "agg"
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)

import matplotlib as mpl
from matplotlib import colormaps
from matplotlib.figure import Figure

from mlpbench.reports.document import Picture

__all__ = ["Figure", "colormaps", "drawing"]

STYLE = {
    "font.size": 10,
    "text.parse_math": False,
    "svg.fonttype": "none",  # the browser has more glyphs than matplotlib's font
    "svg.hashsalt": "mlpbench",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "axes.axisbelow": True,
    "grid.color": "#e2e2e2",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}

Arguments = ParamSpec("Arguments")


def drawing(
    *formats: str,
) -> Callable[[Callable[Arguments, tuple[Figure, str, str]]], Callable[Arguments, Picture]]:
    """Turns a function that returns (figure, file stem, caption) into one that returns a `Picture`."""

    def decorate(draw: Callable[Arguments, tuple[Figure, str, str]]) -> Callable[Arguments, Picture]:
        @wraps(draw)
        def render(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Picture:
            with mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
                warnings.filterwarnings("ignore", "Glyph .* missing")
                figure, stem, caption = draw(*arguments, **keywords)
                files = {}
                for suffix in formats:
                    content = io.BytesIO()
                    metadata = dict.fromkeys(["Date", "Creator"] if suffix == "svg" else ["Software"])
                    figure.savefig(content, format=suffix, dpi=130, metadata=metadata)
                    figure.set_layout_engine("none")  # laid out once, for all formats
                    files[suffix] = content.getvalue()
            return Picture(stem, caption, files)

        return render

    return decorate
