"""Reading and writing: the config, tables, and our own files."""
