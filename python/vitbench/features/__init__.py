"""One folder a feature. A feature uses the core, and never another feature."""
