"""Exporting a lock as a Dockerfile step. The program that the step runs is in ``inside``."""
