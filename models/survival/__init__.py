"""Time to churn: spells, estimators, their metrics, and the curves that every estimate carries."""
