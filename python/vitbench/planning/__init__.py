"""What was asked for: specs, flags and suites, as cases."""
