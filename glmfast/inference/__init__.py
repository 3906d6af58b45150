"""Diagnostics, covariances, tests and effects, built on a fit. `glmfast.Fit` documents each."""
