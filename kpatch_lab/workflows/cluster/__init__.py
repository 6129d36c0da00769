"""Sends the lanes of a run to the workers of a Dask cluster, which share no files with it."""
