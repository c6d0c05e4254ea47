"""Operators that compute each element of the result from the matching elements of their inputs."""
