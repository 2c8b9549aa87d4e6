"""Scripts and test suites, on the virtual GPU."""
