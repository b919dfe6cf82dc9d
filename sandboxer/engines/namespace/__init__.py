"""The reference engine: Linux namespaces, with no helper program."""
