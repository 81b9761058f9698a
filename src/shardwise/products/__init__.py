"""The report, figures and tables. They are made from posterior.nc alone."""
