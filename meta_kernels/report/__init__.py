"""What `propagate` and `trace` return, and its text, JSON and HTML forms."""
