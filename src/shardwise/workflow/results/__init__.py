"""What goes into posterior.nc and summary.json."""
