"""Scoring of crops with a bundle: in this process, in a pool of worker processes, or on a Ray cluster."""
