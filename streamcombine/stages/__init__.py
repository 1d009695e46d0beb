"""The partition worker, the merge stage and their coordinator, as state machines with no loop or clock."""
