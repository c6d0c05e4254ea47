"""The converters of torch's operators, by family. A new module here is found by itself."""
