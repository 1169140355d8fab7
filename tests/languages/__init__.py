"""Tests that need Node.js, Go or Rust. `scripts/test` installs what the manifests here name."""
