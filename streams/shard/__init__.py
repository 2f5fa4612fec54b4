"""The machine that holds a share of the customers."""
