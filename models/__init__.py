"""What computes: features, labels, models and metrics."""
