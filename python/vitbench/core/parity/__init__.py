"""Judges whether a file's outputs match the model's, exactly or within a budget."""
