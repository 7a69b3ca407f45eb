"""Setting up a host and all its plug-ins, in the one environment that they share."""
