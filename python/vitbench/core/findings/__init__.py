"""The decision on one check, and the findings for exports and launches that failed."""
