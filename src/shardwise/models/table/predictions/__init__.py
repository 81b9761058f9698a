"""What a fitted model says of rows: their likelihoods, replicates, and new ones."""
