"""The ways of going through a run."""

from enum import Enum


class Mode(Enum):
    """What an execution does with the effects that the journal already holds, and with those that it does not."""

    NEW = "new"
    RESUME = "resume"  # What is recorded stands, whatever has changed. The rest is done live.
    STRICT = "strict"  # A resume at which any difference is an error.
    FORK = "fork"  # What is inherited is served up to the first difference.
    CHECK = "check"  # A resume that stops wherever it would go live, and writes nothing.
    DONE = "done"  # A finished run, gone through again for its result.
    REPLAY = "replay"  # Any difference is an error, and so is an effect that is missing or left over.
    LIVE_REPLAY = "live replay"  # The same, but tools run, and must return what they did.

    def __init__(self, value: str) -> None:
        self.past_stands = value in ("resume", "check", "done")
        self.resumes = value in ("resume", "strict", "check")
        self.is_replay = value in ("replay", "live replay")
        self.is_offline = self.is_replay or value in ("check", "done")  # No callback or span hears of it.
        self.ends_with_recording = self.is_replay or value == "done"
