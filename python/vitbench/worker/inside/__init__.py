"""What the formats' `inside.py` share, to look into a saved file."""
