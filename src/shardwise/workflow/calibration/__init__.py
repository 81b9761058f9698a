"""`shardwise calibrate`: fit data that the prior made, and see where each truth ranks."""
