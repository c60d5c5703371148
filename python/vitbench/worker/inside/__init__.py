"""Code that the formats' `contents.py` modules share to inspect a saved file."""
