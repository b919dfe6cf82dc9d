"""Reads a shell script for the commands that it would run, without running any."""
