"""Asks the user's package managers where they fetch from. No registry is named in our code."""
