"""Studies that prove the solver right. The tests assert on them, and docs/validation.md shows them."""
