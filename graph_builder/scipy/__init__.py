"""SciPy's compiled functions on Vars, in modules named as SciPy's are."""
