"""Speed against peers. Run `python -m benchmarks [NAME ...]`; each other module here with a `run` is one NAME."""
