"""The workarounds that OpenVINO alone needs. An export for another target does not import them."""
