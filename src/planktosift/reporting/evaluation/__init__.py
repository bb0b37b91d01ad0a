"""The report on a bundle's performance on held-out images."""
