"""Which config a run gets: small or standard, with what its code, guests and tests need."""
