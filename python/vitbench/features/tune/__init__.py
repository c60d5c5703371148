"""`vitbench tune`: finds the fastest file that is right."""
