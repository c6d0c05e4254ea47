"""The lossy changes: weights and arithmetic in int8, int4 or float16. `pipeline` has the order of the steps."""
