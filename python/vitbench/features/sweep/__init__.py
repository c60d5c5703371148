"""`vitbench sweep` and `vitbench report`: many models, and the merging of their results."""
