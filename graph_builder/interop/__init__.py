"""Other libraries' values as ours. An adapter registers a converter for each type, and callers use `native`.

No adapter imports its library to recognize a value.
"""

from graph_builder.interop import torch_sizes, torch_tensors  # noqa: F401  # they register their converters
from graph_builder.interop.registry import any_imported, is_convertible, memory_owner, native, register

__all__ = ["any_imported", "is_convertible", "memory_owner", "native", "register"]
