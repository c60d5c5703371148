"""A file of a format that vitbench does not know, which the function of `--runtime` loads."""
