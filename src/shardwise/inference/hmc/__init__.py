"""Many chains in step: Hamiltonian steps, and if asked for, jumps from a flow trained on them.

The steps are in NumPy, and ask a `Target` for all chains' gradients at once. So they serve a
function on a mesh of devices, one shard, and a pool of shards in several processes alike.
The jumps follow Gabrié, Rotskoff & Vanden-Eijnden 2022.
"""
