"""The append-only log of human answers, and the class catalogue. No other package holds SQL for the log."""
