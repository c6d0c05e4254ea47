"""What traced code gets in place of a DataFrame, a Series or a sparse matrix."""
