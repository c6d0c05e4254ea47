"""The capture by `torch.export`, and the conversion of an ExportedProgram."""
