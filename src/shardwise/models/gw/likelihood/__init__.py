"""The likelihood of a catalogue, with selection effects."""
