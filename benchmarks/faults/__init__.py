"""The fault benchmark: what is planted, in which models, and how it is scored."""
