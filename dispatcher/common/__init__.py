"""Layer 1: errors, time, ids, settings and logs, which every other part may use."""
