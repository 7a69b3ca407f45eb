"""Finding the files that indexes offer, and reading their metadata."""
