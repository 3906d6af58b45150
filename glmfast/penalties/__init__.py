"""Penalised and constrained fits, through the same loop as all others."""
