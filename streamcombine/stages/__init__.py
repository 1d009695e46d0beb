"""The partition worker and the merge stage, as state machines without I/O. Time is passed in."""
