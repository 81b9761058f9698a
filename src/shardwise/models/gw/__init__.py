"""Gravitational-wave population inference. The engine knows it only as a `Problem`."""
