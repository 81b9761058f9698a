"""The flow sampler: many local chains, and global proposals from a flow that is trained on them.

The idea is that of Gabrié, Rotskoff & Vanden-Eijnden 2022 and flowMC (Wong, Gabrié &
Foreman-Mackey 2023).
"""
