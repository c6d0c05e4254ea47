"""The operators of the default domain. All parts of an operator are in one module."""
