"""References and artifacts: making, storing and reusing them, and getting them ready to be launched."""
