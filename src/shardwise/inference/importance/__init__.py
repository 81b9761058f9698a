"""Refinement by adaptive importance sampling."""
