"""Two front ends of the core's program form, `expr` and the translation of functions; and `jit`."""
