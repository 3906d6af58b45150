"""The distribution of each row's response: its tails, quantiles and draws. No fit needs this package."""
