"""The wording, tables and plots that all reports share."""
