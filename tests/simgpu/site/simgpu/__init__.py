"""The part of the simulated GPU that runs in the Python that imports torch."""
