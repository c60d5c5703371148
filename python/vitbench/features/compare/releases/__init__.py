"""`vitbench releases`: installs several releases of torch, and compares them."""
