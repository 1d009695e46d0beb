"""Everything that runs on the event loop."""
