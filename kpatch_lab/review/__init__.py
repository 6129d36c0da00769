"""Static checks of a series, one module each."""
