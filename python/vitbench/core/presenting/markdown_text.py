"""Writes text and tables as Markdown, with users' text escaped."""

import re
from collections.abc import Sequence


def as_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [map(as_text, header), ["---"] * len(header), *(map(as_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_text(text: str) -> str:
    """Escapes text as one line of Markdown. An underscore inside a word is not markup, so it is left readable."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")
    return re.sub(
        r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#=]|^[-+](?!\d)|(?<=^\d)[.)](?!\d)|:(?=//)", r"\\\g<0>", line
    )
