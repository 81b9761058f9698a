"""Read tables in pieces, bind their columns to a model's arguments, and deal their rows."""
