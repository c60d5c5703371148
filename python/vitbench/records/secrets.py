"""Keeps what may be a secret in `--model-kwargs` out of all that is shown, and of all that is written for others.

A secret cannot be known by its name. So a value is hidden unless it is plainly a setting.
"""

import ast
import contextlib
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus, unquote

from vitbench.records.errors import UsageError

T = TypeVar("T")
Kwargs = Iterable[tuple[str, str]]
"""Each value is the text of a Python literal, as in `Model.kwargs`."""

HIDDEN = "<hidden>"
_WORD = r"(?:[a-z]{1,14}[0-9]{0,3}|[0-9]{1,4}[a-z]?)"
_SETTING = re.compile(rf"[./]{{0,3}}(?:{_WORD}(?:[-_./]{_WORD}){{0,7}})?")
"""Matches plain settings such as `avg`, `flash_attention_2` or `runs/best.pth`."""
_NAME_OF_A_SECRET = re.compile(
    r"token|secret|pass|pwd|key|auth|cred|cookie|session|signature|bearer|login|licen[cs]e|(?<![a-z])(pin|pw|pat|otp)\b",
    re.IGNORECASE,
)
_NAME_OF_A_SECRET_NUMBER = re.compile(r"(token|secret|pass(word|wd|code)?|pwd|key|auth|\bpin|_pin|otp)$", re.IGNORECASE)
_LEAST_SECRET_NUMBER = 1000
_IN_A_URL = re.compile(r"(?<=://)([^/\s:]*)(?::([^/\s]*))?@|[?&#][^=&\s]*=([^&#\s]{4,})")
_LEAST_PIECE, _LEAST_FRAGMENT = 8, 12
_PROSE_FIELDS = ("message", "remedy", "reason", "where", "detail", "summary")


def shown(key: str, literal: str) -> str:
    """Formats `key=value` for a report, with the value hidden if it may be a secret."""
    return f"{key}={HIDDEN if is_secret(key, _value(literal)) else literal}"


def hold_a_secret(kwargs: Kwargs) -> bool:
    return any(is_secret(key, _value(literal)) for key, literal in kwargs)


def is_secret(key: str, value: object) -> bool:
    return any(_secrets(key, value))


def as_source(values: Mapping[str, object]) -> str:
    """Returns a dict's source code, which reads each secret from the environment. It needs `ast` and `os` imported."""

    def source(key: str, value: object) -> str:
        if not is_secret(key, value):
            return repr(value)
        read = f"os.environ[{_variable(key)!r}]"
        return read if isinstance(value, str) else f"ast.literal_eval({read})"

    return "{" + ", ".join(f"{key!r}: {source(key, value)}" for key, value in values.items()) + "}"


def environment_for(values: Mapping[str, object]) -> dict[str, str]:
    """Returns the environment variables that the code from `as_source` reads."""
    return {_variable(key): str(value) for key, value in values.items() if is_secret(key, value)}


def concealed(content: T, kwargs: Kwargs) -> T:
    """Hides the secrets in a text or a record's prose fields. An error may quote one whole, in part or cut short."""
    secrets = [secret for key, literal in kwargs for secret in _secrets(key, _value(literal))]
    if not secrets:
        return content
    pieces = {piece for secret in secrets for piece in _pieces(secret)}
    spellings = {spelling for text in {*secrets, *pieces} for spelling in _spellings(text)}
    whole = re.compile("|".join(map(_pattern, sorted(spellings, key=len, reverse=True))))
    fragments = {piece[at : at + _LEAST_FRAGMENT] for piece in pieces for at in range(len(piece) - _LEAST_FRAGMENT + 1)}

    def conceal(value: Any, is_prose: bool) -> Any:
        if isinstance(value, str):
            return _hide_fragments(whole.sub(HIDDEN, value), fragments) if is_prose else value
        if isinstance(value, tuple | list):
            return type(value)(conceal(item, is_prose) for item in value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = (field.name for field in dataclasses.fields(value))
            return dataclasses.replace(
                value, **{name: conceal(getattr(value, name), name in _PROSE_FIELDS) for name in names}
            )
        return value

    result: T = conceal(content, True)
    return result


@contextlib.contextmanager
def concealing(kwargs: Kwargs) -> Iterator[None]:
    """Hides the secrets in the message of any `UsageError` raised inside the block."""
    try:
        yield
    except UsageError as error:
        raise UsageError(concealed(str(error), kwargs)) from None


def _variable(key: str) -> str:
    return "VITBENCH_KWARG_" + re.sub(r"\W", "_", key.upper())


def _value(literal: str) -> object:
    try:
        return ast.literal_eval(literal)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return literal


def _secrets(name: str, value: object) -> Iterator[str]:
    """Yields the parts of a value that may be secret. `name` is its key, followed by any nested dict keys."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [key] if isinstance(key, str) and not _SETTING.fullmatch(key.lower()) else ()
            yield from _secrets(f"{name} {key}", item)
    elif isinstance(value, list | tuple | set):
        yield from (secret for item in value for secret in _secrets(name, item))
    elif isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode("latin-1")
        if text.strip() and (_NAME_OF_A_SECRET.search(name) or not _SETTING.fullmatch(text)):
            yield text
    elif isinstance(value, int) and abs(value) >= _LEAST_SECRET_NUMBER and _NAME_OF_A_SECRET_NUMBER.search(name):
        yield str(value)


def _pieces(secret: str) -> Iterator[str]:
    """Yields the parts of a URL or a header that a library may quote on their own."""
    yield from (part for parts in _IN_A_URL.findall(secret) for part in parts if part)
    parts = re.split(r"[\s/:@?&=#,;]+", secret)
    yield from (part for part in parts if len(part) >= _LEAST_PIECE and not _SETTING.fullmatch(part))


def _spellings(text: str) -> set[str]:
    """Returns the text as is, escaped by `repr`, URL-decoded and URL-encoded."""
    encodable = text.encode(errors="replace")
    return {text, repr(text)[1:-1], unquote(text), quote(encodable), quote(encodable, safe=""), quote_plus(encodable)}


def _pattern(text: str) -> str:
    """Returns a regex that finds the secret. A short secret is not matched inside other words."""
    return re.escape(text) if len(text) >= _LEAST_PIECE else rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"


def _hide_fragments(text: str, fragments: set[str]) -> str:
    """Replaces each stretch of the text that is covered by fragments of a secret with `HIDDEN`."""
    kept: list[str] = []
    end = 0
    for at in (at for at in range(len(text)) if text[at : at + _LEAST_FRAGMENT] in fragments):
        kept += [text[end:at], HIDDEN] if at > end or not kept else []
        end = at + _LEAST_FRAGMENT
    return "".join([*kept, text[end:]])
