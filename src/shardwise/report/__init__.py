"""What a finished run hands to its user: draws, a verdict and a report."""
