"""Legalization: writes a model's nodes in forms that a target runs, and runs right. Nothing else asks what it has."""
