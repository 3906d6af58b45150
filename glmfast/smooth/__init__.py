"""Smooth terms: penalties whose weights are chosen by restricted maximum likelihood."""
