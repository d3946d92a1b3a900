"""Finds out where a run's time goes: when to trace it, and which callback or compilation it pays for."""
