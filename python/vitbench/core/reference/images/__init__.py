"""Reads the user's images, and turns them into a model's inputs."""
