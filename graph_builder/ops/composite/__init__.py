"""Composite operators: each is one node while a model is built and transformed, and export writes out its body.

They are written with `Var`s, so this package stands above `dsl`, unlike the rest of `ops`. Each module loads on use.
"""
