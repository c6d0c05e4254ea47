"""The Array API standard, through which SciPy, scikit-learn and einops compute on Vars.

`namespace` names NumPy's functions as the standard does, and `arrays` has the Vars that they return.
"""

from graph_builder.numpy.array_api import namespace, special  # noqa: F401
