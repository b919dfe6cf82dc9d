"""Leave a coding agent alone with your repository, held in by the Linux kernel."""

__version__ = "0.1.0"
