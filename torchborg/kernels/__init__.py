"""Fused particle and FFT operations with their adjoints: Numba on the CPU, Triton on CUDA."""
