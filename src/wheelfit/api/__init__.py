"""The public API: one function for each command. Each validates its input, calls the stages and reports."""
