"""streamcombine against hand-written loops and other engines. Run `python -m benchmarks --help`."""
