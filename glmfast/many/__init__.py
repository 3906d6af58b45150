"""Many models of one design at once, and the bootstrap built on them."""
