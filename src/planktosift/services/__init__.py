"""Unattended operation: `planktosift up`, the schedules, and the functions that the files in flows/ call."""
