"""One result, and a run's progress, as text."""
