"""Setting up a command: its settings, its target, its request, and the network and cache that its stages share."""
