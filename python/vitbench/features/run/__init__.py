"""`vitbench run`: checks and times the files of an earlier export."""
