"""Name the cause of an error from its text."""
