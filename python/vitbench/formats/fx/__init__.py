"""fx: a pickled GraphModule, or a saved ExportedProgram."""
