"""Reading what the user asks for: requirements, requirements files and pyproject.toml."""
