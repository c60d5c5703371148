"""Makes, stores and reuses exported files, and gets them ready to launch."""
