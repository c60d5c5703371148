"""What the formats' `contents.py` share, to look into a saved file."""
