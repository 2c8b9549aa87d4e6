"""Matrix products of integer, packed and scaled operands, and grouped products."""
