"""Rows as the kernel reads them: designs, chunks and the sources that hold them."""
