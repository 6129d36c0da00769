"""Takes a kernel that was built elsewhere into the cache, in the form of a stored one."""
