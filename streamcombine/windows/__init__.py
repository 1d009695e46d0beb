"""What users declare about time."""
