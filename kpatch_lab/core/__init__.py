"""What every stage needs: errors, events, the cache, architectures, locks and processes."""
