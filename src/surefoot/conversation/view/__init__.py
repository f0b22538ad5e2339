"""What a model is being shown of a transcript, as plain state. The package `context` decides how that changes."""
