"""This format has no routes, and accepts any file."""

from vitbench.formats.description import Format

FORMAT = Format(
    "runtime",
    loaded_by_users=True,
    has_own_runtime=True,
    tied_to="It is loaded by your own function, a copy of which is in load.py. It needs whatever that imports.",
)
