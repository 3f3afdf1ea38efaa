"""Transition kernels and their tuning. They see only log-densities."""
