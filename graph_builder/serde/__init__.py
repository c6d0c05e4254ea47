"""Protos to and from the IR; files and external data."""
