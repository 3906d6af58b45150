"""Models whose rows have several linear predictors: categories, excess zeros, proportions, a modelled dispersion."""
