"""Run DVC, and collect the garbage that it leaves."""
