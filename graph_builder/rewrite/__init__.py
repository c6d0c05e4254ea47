"""Patterns, the matcher, and the worklist that applies rules."""
