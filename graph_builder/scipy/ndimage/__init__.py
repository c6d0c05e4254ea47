"""The compiled functions under `scipy.ndimage`. SciPy's Python checks their arguments and allocates their `output`.

| module | job |
|---|---|
| `operands` | the dtypes of images, and SciPy's conversions between them |
| `windows` | boundary modes, and the shifted views that a filter combines |
| `linear_filters`, `banded` | correlation and means; correlation as a matrix multiplication |
| `separable` | Gaussian and uniform filters whose widths are traced |
| `rank_filters`, `morphology` | minimum, maximum and rank; binary erosion and dilation |
| `splines`, `interpolation` | B-splines and their prefilter; resampling |
"""
