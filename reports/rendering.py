"""Fills the templates. Jinja escapes every value, so a user's text stays text."""

import re
from collections.abc import Callable
from pathlib import Path

import jinja2
from markupsafe import Markup

from mlpbench.files import write_atomically
from mlpbench.record.estimates import judge
from mlpbench.reports import units
from mlpbench.timing.rounds import SLICE_SECONDS

FEWEST_IN_CONTENTS = 3
LISTED_HEADING = re.compile(r'<(h2|h3 class="listed")>([^<]*)')
NOT_PROSE = re.compile(r"(<head>.*?</head>|<pre.*?</pre>|<code>.*?</code>|<[^>]*>)", re.DOTALL)
QUOTED = r"`((?:mlpbench|asv|nox|git|brew) [^`]+|[\w()]+)`"
FLAG = r"(?<![^\s(\[])--?[A-Za-z](?:[\w=+-]|&#39;)*(?:\.\w+)*"  # with any quotes, as in --cflags='-O3 -g'
CODE = re.compile(f"{QUOTED}|{FLAG}")
# A browser would break a name such as c-O3 at its hyphen, and part a time from its unit.
UNBROKEN = re.compile(r"(?<!\S)(?:(?=\S*\w-\w)|[\d,.]+ (?=[nµm]s\b))\S+")


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.encode(errors="replace"))  # a file's name need not be valid Unicode


def write_page(path: Path, template: str, **values: object) -> Path:
    write_text(path, typeset(render(template, **values)))
    return path


def typeset(page: str) -> str:
    """Sets flags, and what a message has in backticks, in a fixed-width font. Keeps names on one line."""
    page = _in_prose(page, CODE, lambda found: f"<code>{found[1] or found[0]}</code>")
    return _in_prose(page, UNBROKEN, lambda found: f'<span class="word">{found[0]}</span>')


def _in_prose(page: str, pattern: re.Pattern[str], marked: Callable[[re.Match[str]], str]) -> str:
    parts = NOT_PROSE.split(page)
    parts[::2] = [pattern.sub(marked, text) for text in parts[::2]]
    return "".join(parts)


def _with_contents(html: Markup) -> tuple[Markup, dict[str, tuple[str, Markup]]]:
    """The same with anchors on its headings, and the tag and text of each heading by its anchor."""
    contents: dict[str, tuple[str, Markup]] = {}

    def anchored(heading: re.Match[str]) -> str:
        opening, text = heading.groups()
        anchor = "-".join(re.findall("[a-z0-9]+", text.lower()))
        if not anchor or anchor in contents:
            anchor += f"_{len(contents)}"
        contents[anchor] = opening[:2], Markup(text)
        return f'<{opening} id="{anchor}">{text}'

    return Markup(LISTED_HEADING.sub(anchored, html)), contents if len(contents) >= FEWEST_IN_CONTENTS else {}


def _as_subsection(html: Markup) -> Markup:
    """Moves each heading down a level. Those of the top level stay in the page's contents."""
    lowered = re.sub(r"(</?h)([23])", lambda tag: f"{tag[1]}{int(tag[2]) + 1}", html)
    return Markup(lowered.replace("<h3>", '<h3 class="listed">'))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.globals.update(units=units, judge=judge, SLICE_SECONDS=SLICE_SECONDS)
_TEMPLATES.filters.update(
    with_contents=_with_contents,
    as_subsection=_as_subsection,
    formatted=format,
    counted=units.counted,
    duration=units.duration,
    listed=units.listed,
    number=units.number,
    spoken=units.spoken,
)
