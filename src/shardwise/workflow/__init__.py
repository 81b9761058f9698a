"""The plan of a run, its jobs, its folder, and what drives them."""
