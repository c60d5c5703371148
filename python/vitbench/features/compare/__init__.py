"""What changed between two results. The modules here are shared by every kind of comparison."""
