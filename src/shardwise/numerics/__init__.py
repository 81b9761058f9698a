"""The numerical core. Nothing here reads a file or knows a model."""
