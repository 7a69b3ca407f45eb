"""Small helpers that know nothing of torch: files, archives, background tasks and Python literals."""
