"""Links, likelihoods and variances that a user writes in Python, and the checks that they get before a fit."""
