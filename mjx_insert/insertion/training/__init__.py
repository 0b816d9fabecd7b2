"""Training a cell into a run folder, and the search for its fastest motion."""
