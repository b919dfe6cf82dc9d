"""What a profile cannot say about an agent."""
