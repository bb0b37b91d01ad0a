"""The review queue: its database, batches, class suggestions, and the import of labels from files."""
