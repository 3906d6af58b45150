"""Speed against peers. Run `python -m benchmarks [NAME ...]`; the names are in __main__.py."""
