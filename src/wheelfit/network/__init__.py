"""HTTP, pip's settings, mirrors, downloads and the cache."""
