"""Read events and injections as they are released, and convert them to one set of coordinates."""
