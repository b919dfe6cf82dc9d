"""Decides: reads profiles and flags, looks at the host, and compiles a Plan."""
