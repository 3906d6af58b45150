"""The methods of `Fit`, one subject to a file. Each checks its arguments and hands the record to a function."""
