"""The values and protocols that users see."""
