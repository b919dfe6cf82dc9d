"""What is kept about each run."""
