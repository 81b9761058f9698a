"""What a finished GW analysis gives besides its posterior: rates, distributions and checks."""
