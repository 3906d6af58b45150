"""The Python side of fitting: checks, starts, and the cases that the compiled loop hands back."""
