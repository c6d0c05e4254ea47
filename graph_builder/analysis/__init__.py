"""Measuring models: where the time goes, and where two of them differ."""
