"""This format has no route or loader. An exporter's file is recognised as another format and loaded as that."""

from vitbench.formats.description import Format

FORMAT = Format("custom", made_by_exporters=True)
