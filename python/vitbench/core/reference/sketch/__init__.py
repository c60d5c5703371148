"""Small checksums of a model's outputs, which show later whether they have changed."""
