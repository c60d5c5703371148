"""One module for each kind of output. They read a result, and start no process."""
