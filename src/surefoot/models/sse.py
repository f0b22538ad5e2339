"""Server-sent events. Every protocol repeats an event's name inside its data, so only the data is read."""


class Events:
    """Turns bytes, split anywhere, into the data of each event."""

    def __init__(self) -> None:
        self.pending = 0  # Bytes read since the last whole event, or comment between events.
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes. An empty chunk is the end of the stream."""
        chunk = chunk or b"\n\n\n"
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        tail = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        if tail:
            self._line.append(tail)
        events, data = [], self._data
        for line in lines:
            if not line:
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
            elif line.startswith(b"data:"):
                data.append(line[5:])
        self.pending = len(tail) if events or (lines and not data) else self.pending + len(chunk)
        return events
