"""The record of a fit, and what follows directly from it: predictions, figures, Wald tests and the summary."""
