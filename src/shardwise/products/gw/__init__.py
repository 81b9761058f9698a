"""The figures, tables and `popsummary` file of a population paper."""
