"""The list of checks for a case, the decision on each item, and the verdict."""
