"""`vitbench doctor` and `vitbench cache`: the state of this machine."""
