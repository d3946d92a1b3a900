"""Watches a run from beside it: the heartbeat, hangs and deaths."""
