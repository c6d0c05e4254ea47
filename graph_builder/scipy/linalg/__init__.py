"""`scipy.linalg`. As in `numpy.linalg`, the work is done in double precision."""
