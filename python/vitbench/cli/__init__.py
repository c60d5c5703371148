"""Private. Flags to flows, and results to exit codes."""
