"""The Run and its three effects: `ask`, `call` and `record`. docs/architecture.md is the guide."""
