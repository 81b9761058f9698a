"""Samplers of one log-density: NUTS, the flow sampler and SMC."""
