"""Carrying out a plan: compile, stage, swap, check, and then keep or reverse."""
