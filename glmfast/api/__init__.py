"""What users call. Each name checks its arguments, and hands a record to the package that does the work.

A package that a plain fit of arrays does not need is imported inside the function that does.
"""
