"""Studies of the solver. The tests assert on them, and docs/validation.md shows them."""
