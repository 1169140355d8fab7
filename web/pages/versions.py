"""An endpoint's payload version."""
