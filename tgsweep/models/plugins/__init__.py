"""Users' own models: finding their source, carrying it to workers, and importing it."""
