"""Converters from other frameworks. Each loads on first use, and none needs its framework before that."""
