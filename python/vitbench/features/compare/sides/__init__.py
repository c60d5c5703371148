"""What `diff` and `releases` share: two or more sides that export their own files and are timed together."""
