"""Private. Files, processes and the machine. Nothing here imports torch."""
