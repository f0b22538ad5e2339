"""Server-sent events. Every protocol repeats an event's name inside its data, so only the data is read."""

_RETURN = ord("\r")


class Events:
    """Turns the bytes of a stream, split anywhere, into the data of each event."""

    def __init__(self) -> None:
        self.pending = 0  # Bytes read since the last whole event, or comment between events.
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._ended_in_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes. An empty chunk is the end of the stream."""
        chunk = chunk or b"\n\n"
        if self._ended_in_return or _RETURN in chunk:
            chunk = self._with_line_feeds(chunk)
        lines = chunk.split(b"\n")
        tail = lines.pop()
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        if tail:
            self._line.append(tail)
        events = []
        data = self._data
        for line in lines:
            if not line:
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
            elif line[:5] == b"data:":
                data.append(line[5:])
        is_between_events = events or (lines and not data)
        self.pending = len(tail) if is_between_events else self.pending + len(chunk)
        return events

    def _with_line_feeds(self, chunk: bytes) -> bytes:
        """A line may also end in a carriage return, or in that and a line feed, which may be in the next chunk."""
        if self._ended_in_return:
            chunk = chunk.removeprefix(b"\n")
        self._ended_in_return = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
