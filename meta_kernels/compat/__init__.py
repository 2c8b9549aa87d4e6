"""Every private API of torch that the project uses. A new release of torch is this package's work."""
