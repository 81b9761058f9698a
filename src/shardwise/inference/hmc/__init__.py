"""Many chains in step: Hamiltonian steps, and if asked for, jumps from a flow trained on them.

A block of steps is one compiled program, which calls the pool for all chains' gradients at once.
So the same code serves one shard, all shards over several nodes, and `shardwise.sample`. Between
blocks the warm-up adapts, in NumPy. The jumps follow Gabrié, Rotskoff & Vanden-Eijnden 2022.
"""
