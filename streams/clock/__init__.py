"""The one machine that decides when a window closes."""
