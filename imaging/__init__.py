"""Classical processing, from plain arrays to plain arrays."""
