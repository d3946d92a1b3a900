"""Times the wait for input where the probe inside the step can't see it."""
