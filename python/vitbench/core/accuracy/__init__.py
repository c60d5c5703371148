"""The check that `--validation` asks for: accuracy on labelled images."""
