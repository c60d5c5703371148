"""What a user's own exporter saves."""
