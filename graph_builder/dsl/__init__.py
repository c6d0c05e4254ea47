"""Writing models with `Var`s: operators, control flow and local functions."""
