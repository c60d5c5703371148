"""`vitbench diff`: compares the working tree with a git revision."""
