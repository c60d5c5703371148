"""`--baseline` and `vitbench history`: comparisons with stored nightly results."""
