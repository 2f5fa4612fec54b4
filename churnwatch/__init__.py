"""A streaming churn detector."""
