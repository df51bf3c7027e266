"""Data sets: readers, the download, and the embedded sample."""
