"""State as bytes: serializers, frames, spill files and checkpoints."""
