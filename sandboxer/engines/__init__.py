"""Acts: a Plan goes in, a confined process comes out."""
