"""Starts the processes that load, call and time a case. It returns raw observations."""
