"""A model in the forms that other systems take: rating tables, SQL and tables for publication."""
