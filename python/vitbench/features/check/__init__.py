"""`vitbench check`: files that vitbench did not make."""
