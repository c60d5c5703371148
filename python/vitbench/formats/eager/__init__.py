"""The model itself, which every other format is compared with."""
