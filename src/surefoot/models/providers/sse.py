"""Server-sent events. Every protocol repeats an event's name inside its data, so only the data is read."""


class Events:
    """Turns text, split anywhere, into the data of each event."""

    def __init__(self) -> None:
        self.pending = 0  # Characters read since the last whole event, or comment between events.
        self._line: list[str] = []
        self._data: list[str] = []

    def feed(self, chunk: str) -> list[str]:
        """The events that this chunk completes. An empty chunk is the end of the stream."""
        *lines, tail = (chunk or "\n\n").split("\n")
        if lines and self._line:
            lines[0] = "".join([*self._line, lines[0]])
            self._line.clear()
        if tail:
            self._line.append(tail)
        events = []
        data = self._data
        for line in lines:
            if not line:
                if data:
                    events.append("\n".join(data))
                    data.clear()
            elif line.startswith("data:"):
                data.append(line[5:])
        is_between_events = events or (lines and not data)
        self.pending = len(tail) if is_between_events else self.pending + len(chunk)
        return events
