"""Models and fits, as users see them."""
