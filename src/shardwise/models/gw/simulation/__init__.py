"""Mock catalogues."""
