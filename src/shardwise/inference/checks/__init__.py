"""Searches for what the draws lack: tails, necks, modes, and places where the density is NaN."""
