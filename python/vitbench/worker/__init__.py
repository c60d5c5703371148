"""The only code that imports torch. It runs in any interpreter that has torch and numpy."""
