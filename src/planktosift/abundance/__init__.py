"""Per-sample abundance estimates, their cache, the audit and notices."""
