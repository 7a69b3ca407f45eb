"""One resolution, for one torch."""
