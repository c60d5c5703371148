"""`vitbench ship`: writes a checked file into a folder, with the code that serves it."""
