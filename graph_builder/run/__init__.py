"""Running models, and comparing two of them."""
