"""Chooses and generates the inputs that files are checked on."""
