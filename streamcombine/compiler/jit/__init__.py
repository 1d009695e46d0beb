"""`jit`, on Numba."""
