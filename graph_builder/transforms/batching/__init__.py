"""Automatic vectorization: `gb.vmap` and `g.generalize`."""
