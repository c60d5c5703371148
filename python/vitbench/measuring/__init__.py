"""Launches, rounds and sensors. They return observations, which nothing changes afterwards."""
