"""What is exchanged: events, outputs and configuration."""
