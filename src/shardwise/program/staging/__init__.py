"""Make a plainly written density fast, by doing each operation no more often than it must be.

`scalars` traces it for one sample and one point. `elements`, `rewrites` and `algebra` take out
needless work, and `stages` runs the rest once per sample, once per point, or for each pair.
"""
