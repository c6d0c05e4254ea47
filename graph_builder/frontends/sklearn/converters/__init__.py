"""The built-in converters. Each module here is loaded on the first conversion."""
