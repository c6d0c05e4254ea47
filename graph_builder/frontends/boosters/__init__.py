"""The converters of XGBoost and LightGBM."""
