"""Typed wrappers for kernel facilities, named after their man pages."""
