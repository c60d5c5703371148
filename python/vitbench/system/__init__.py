"""Processes, the native build, torch environments, the machine and its locks."""
