"""Keeps a model right in a runtime that gets some valid patterns wrong.

Each workaround detects one such pattern, and returns an edit that keeps the meaning and avoids the fault. Legalization
applies them to a copy at export, so that the builder and our own passes never see them.

Every export loads these modules, so what they need from the module of a less common operator is imported on use.
"""
