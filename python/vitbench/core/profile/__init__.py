"""Measures where the time of a call goes, by module and by operator."""
