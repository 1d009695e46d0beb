"""What the sinks share: their thread, the treatment of earlier output, and how values are written."""
