"""Format 3: changes to conversations."""

from surefoot.journal.migrations.steps import Step

STEPS: list[Step] = [
    # The id that a chat client gave to the message which started a run.
    "CREATE TABLE chat_messages (run_id TEXT PRIMARY KEY, message_id TEXT NOT NULL)",
    # The HTTP requests that started a run without naming it.
    """CREATE TABLE requests (
        run_id TEXT PRIMARY KEY, caller TEXT NOT NULL, fingerprint TEXT NOT NULL, asked DOUBLE PRECISION NOT NULL,
        handler TEXT NOT NULL, answered BIGINT NOT NULL)""",
    "CREATE INDEX requests_by_fingerprint ON requests (fingerprint, asked)",
    "CREATE INDEX requests_by_caller ON requests (caller, asked)",
    """CREATE TABLE answers (
        fingerprint TEXT NOT NULL, run_id TEXT NOT NULL, outsider TEXT, PRIMARY KEY (fingerprint, run_id))""",
    "CREATE INDEX answers_by_run ON answers (run_id)",
    "CREATE INDEX exchanges_by_version ON exchanges (conversation, added)",
]
