"""C implementations: how they are built, and how Python calls them."""
