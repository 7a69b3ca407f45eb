"""Reading a repository to learn what it needs. Nothing in it is run."""
