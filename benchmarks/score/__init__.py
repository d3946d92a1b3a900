"""The scoreboard. `cases` draws jobs, `launch` runs them in `worker`, and `judge` scores them by `truth`."""
