"""Turning a request into a plan. All that resolves more than once is here."""
