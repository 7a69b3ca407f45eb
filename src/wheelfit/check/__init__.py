"""Running the proof of ``inside/`` in the target's Python, and adding blame, clues, wording and advice to it."""
