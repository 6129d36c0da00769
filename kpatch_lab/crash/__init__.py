"""From a kernel's console text, or the state that it is stuck in, to a titled, decoded crash."""
