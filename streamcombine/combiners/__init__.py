"""What users declare about how values combine."""
