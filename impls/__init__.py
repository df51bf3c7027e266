"""The implementations, the protocol that they share, and the registry that finds them."""
