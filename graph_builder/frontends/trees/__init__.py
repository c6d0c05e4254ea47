"""Decision trees in a form that no library owns, and the one writer of their ensembles."""
