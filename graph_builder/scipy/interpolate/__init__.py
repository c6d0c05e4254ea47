"""`scipy.interpolate`: the evaluation of splines, and of values on a grid."""
