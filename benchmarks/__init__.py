"""The asv suites. asv imports everything in this folder, so nothing else belongs here."""
