"""The check that `--callers` and `--soak` ask for: races and leaks under load."""
