"""What a backtest found: `metrics.json`, and the page drawn from it."""
