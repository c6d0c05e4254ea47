"""Models of the transformers library, with the inputs, outputs and free sizes that their kind calls for."""
