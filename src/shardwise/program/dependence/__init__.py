"""Read facts from a traced JAX program (a jaxpr), without running it."""
