"""What the sections share: argument parsing, type promotion, run-time assertions, reductions and table lookups."""
