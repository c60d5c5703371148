"""It has no route and no loader of its own. The file turns out to be of another format, whose loader takes it."""

from vitbench.formats.description import Format

FORMAT = Format("custom", made_by_exporters=True)
