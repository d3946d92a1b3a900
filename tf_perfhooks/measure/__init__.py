"""Steps, timers, ranks and hardware. Asks whichever framework is loaded, and imports none."""
