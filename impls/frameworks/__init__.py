"""The peers: PyTorch, JAX and scikit-learn. Each is imported only when it is asked for."""
