"""`gb.from_sklearn`. Libraries are imported where they are used, since a plain booster needs no scikit-learn."""
