"""The ways to do each job: ours, and each rival's as its own users would write it."""
