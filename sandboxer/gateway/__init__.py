"""The only way out of the sandbox."""
