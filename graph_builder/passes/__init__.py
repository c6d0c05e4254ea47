"""The passes, the families of rules, and the pipeline that runs them."""
