"""The effects: a model call, a tool call, a step with a side effect and a recorded value."""
