"""Where a case goes wrong or loses time, and a script that shows it."""
