"""Ensembles of trees, from scikit-learn, XGBoost and LightGBM."""
