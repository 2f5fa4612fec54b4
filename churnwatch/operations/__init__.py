"""Watching a deployment: its health, its metrics and its logs."""
