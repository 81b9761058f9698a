"""What a finished GW analysis gives besides its posterior: rates, distributions and checks."""

FILES = ["events.csv", "popsummary.h5", "distributions.pdf", "predictive.pdf"]
