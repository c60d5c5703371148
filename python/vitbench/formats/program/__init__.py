"""ExportedPrograms, which several formats start from."""
