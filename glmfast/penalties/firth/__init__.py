"""Firth's penalty: its objective, and the search among that objective's peaks."""
