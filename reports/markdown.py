"""Turns a page into Markdown, so that each sentence is written once."""

import re
import textwrap
from typing import Any

from markdownify import MarkdownConverter

# What would be read as markup. An underscore inside a word is not, and nor is a lone bracket.
MARKUP = re.compile(r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]")
MARKUP_AT_LINE_START = re.compile(r"^ ?(?=[#>+=-])")


def as_markdown(html: str) -> str:
    converter = _Converter(heading_style="atx", bullets="-", autolinks=False, wrap=True, wrap_width=None)
    return re.sub(r"\s*\n\s*\n", "\n\n", converter.convert(html)).strip() + "\n"


class _Converter(MarkdownConverter):
    """The library calls `convert_TAG` with an element, and the Markdown of what is inside it."""

    def escape(self, text: str, parent_tags: set[str]) -> str:
        text = MARKUP.sub(r"\\\g<0>", text.replace("&", "&amp;").replace("<", "&lt;"))
        if "td" not in parent_tags:
            text = MARKUP_AT_LINE_START.sub(r"\g<0>\\", text)
        return text.replace("[", "&#91;").replace("]", "&#93;") if "a" in parent_tags else text

    def _left_out(self, element: Any, text: str, parent_tags: set[str]) -> str:
        return ""

    convert_head = convert_nav = convert_details = _left_out

    def convert_img(self, element: Any, text: str, parent_tags: set[str]) -> str:
        return f"\n\n![{element['data-stem']}](figures/{element['data-stem']}.png)\n\n"

    def convert_strong(self, element: Any, text: str, parent_tags: set[str]) -> str:
        """The title of a box."""
        return f"\n\n**{text}**\n\n"

    def convert_dt(self, element: Any, text: str, parent_tags: set[str]) -> str:
        return f"- {text.strip()}: "

    def convert_dd(self, element: Any, text: str, parent_tags: set[str]) -> str:
        return f"{text.strip()}\n"

    def convert_pre(self, element: Any, text: str, parent_tags: set[str]) -> str:
        """Indented, because the text could close a fence."""
        return f"\n\n{textwrap.indent(text, '    ')}\n\n"

    def convert_tr(self, element: Any, text: str, parent_tags: set[str]) -> str:
        """Unlike the library's, it keeps numbers aligned to the right."""
        if "thead" not in parent_tags:
            return f"|{text}\n"
        rules = ["--:" if "number" in title["class"] else "---" for title in element.find_all("th")]
        return f"|{text}\n|{'|'.join(rules)}|\n"
