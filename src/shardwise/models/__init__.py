"""The contract that every kind of model keeps: a `Description`, a `Density` and a `Model`."""
