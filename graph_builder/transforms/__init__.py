"""Graph transforms: `autodiff` and `batching`, and the builder that they share. Each operator's rules are in `ops`."""
