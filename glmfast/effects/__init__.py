"""What absorbed and random effects share: an effect for each level of a factor, with no column in the design."""
