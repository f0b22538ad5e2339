"""Other people's chat protocols: AG-UI, the AI SDK's stream and OpenAI's chat completions."""
