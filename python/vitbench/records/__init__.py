"""Plain records that the host and the workers share."""
