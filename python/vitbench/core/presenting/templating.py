"""The templates of the reports."""

import os
import re

import jinja2


def template(package: str, name: str) -> jinja2.Template:
    """Loads a template from the `templates` folder of a package. It can include the style sheet here."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader(__package__)]),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["literal"] = repr
    environment.filters["in_cpp"] = _cpp_literal
    return environment.get_template(name)


def _cpp_literal(text: str) -> str:
    """Quotes text as a C++ string literal, with every byte that could be special escaped in octal."""
    escaped = re.sub(rb"[^\w ./:+-]", lambda byte: b"\\%03o" % byte[0][0], os.fsencode(text))
    return f'"{escaped.decode()}"'
