"""The `watch` command: scan sources, score new objects, record them, and reconcile their samples."""
