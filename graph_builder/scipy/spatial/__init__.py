"""The compiled functions under `scipy.spatial`."""
