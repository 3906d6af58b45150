"""Rows that are not in this process's memory: Arrow datasets, polars queries, and Dask collections."""
