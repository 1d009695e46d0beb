"""Reading: a feed turns one split into blocks, and the pump runs the feeds."""
