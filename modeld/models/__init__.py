"""Finding a model, fetching it, and recognising how it is fed."""
