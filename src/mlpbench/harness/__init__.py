"""Workloads, the correctness check, driving asv, and the run record."""
