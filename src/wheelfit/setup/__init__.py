"""From a surveyed repository to its environment: the Python, the torch, and the proof."""
