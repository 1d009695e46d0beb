"""Results on their way to a consumer or a sink."""
