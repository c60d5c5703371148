"""The model itself, which every other format is held against."""
