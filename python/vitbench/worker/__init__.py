"""The worker process, and the torch code that its jobs share. It runs in any interpreter that has torch and numpy."""
