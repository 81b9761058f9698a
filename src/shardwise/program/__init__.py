"""Traced JAX programs: what they depend on, their digests, and how they are compiled and run."""
