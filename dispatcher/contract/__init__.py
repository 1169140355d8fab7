"""Layer 1: what callers send and what goes on the wire, for the server, the client and the receiver."""
