"""A run while it runs: following its files, its recent figures, their text, and when it is over."""
