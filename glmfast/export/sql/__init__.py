"""The mean as one SQL expression. It is built as a tree of sqlglot nodes, so no name or label is ever read as code."""
