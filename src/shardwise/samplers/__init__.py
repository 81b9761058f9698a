"""Samplers of one log-density: chains in step, NUTS and SMC."""
