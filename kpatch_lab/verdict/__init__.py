"""The result model, and base against patched."""
