"""The journey that callers send, its parsing, and the prediction that they receive."""
