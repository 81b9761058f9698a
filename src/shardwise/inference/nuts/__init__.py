"""NumPyro's NUTS, over devices and in segments that can be saved."""
