"""`vitbench explain`: where a file goes wrong, and where its time goes."""
