"""Judging binaries against a target. Only ``gather`` reads files."""
