"""The papers' experiments, on a workspace's own data."""
