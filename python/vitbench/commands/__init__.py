"""One file a command. Each reads as its steps, and returns what the command line prints or stores."""
