"""The ways of going through a run."""

from enum import Enum


class Mode(Enum):
    """What a pass over a run does with the effects that the journal holds, and with those that it does not."""

    NEW = "new"  # Nothing is recorded yet.
    RESUME = "resume"  # What is recorded is served, whatever has changed in the code. The rest is done live.
    STRICT = "strict"  # A resume in which any difference from the recording is an error.
    FORK = "fork"  # What was copied from another run is served, up to the first difference.
    CHECK = "check"  # A dry run of a resume: it stops wherever it would go live, and writes nothing.
    DONE = "done"  # A finished run, gone through again for its result.
    REPLAY = "replay"  # Any difference is an error, and so is an effect that is missing or left over.
    LIVE_REPLAY = "live replay"  # A replay in which tools run, and must return what they did before.

    def __init__(self, value: str) -> None:
        # A recorded effect is served even if today's code would ask for something else there.
        self.past_stands = value in ("resume", "check", "done")
        # The run is unfinished, so today's code has to come to every side effect and approval of its past.
        self.resumes = value in ("resume", "strict", "check")
        self.is_replay = value in ("replay", "live replay")
        # Nothing is written, and no callback or span hears of the pass.
        self.is_offline = self.is_replay or value in ("check", "done")
        # An effect that the recording does not have is an error.
        self.ends_with_recording = self.is_replay or value == "done"
