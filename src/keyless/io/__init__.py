"""The only code that knows a file format or an engine."""
