"""Where a fit begins. Nothing here changes an answer, only how soon it is reached."""
