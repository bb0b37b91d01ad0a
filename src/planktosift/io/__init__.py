"""Input and output: filesystems, format readers, tables, sample metadata and the packed image store."""
