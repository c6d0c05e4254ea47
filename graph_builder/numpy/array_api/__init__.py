"""The special functions of the Array API's namespace."""

from graph_builder.numpy.array_api import special  # noqa: F401
