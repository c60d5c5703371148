"""Pure functions from observations to verdicts. Nothing here reads or writes."""
