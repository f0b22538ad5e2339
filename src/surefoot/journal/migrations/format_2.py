"""Format 2, which version 0.1.0 wrote. Released steps never change."""

from surefoot.journal import conversations
from surefoot.journal.codec import decode
from surefoot.journal.db.connection import Connection
from surefoot.journal.migrations.steps import Step, in_key_order
from surefoot.journal.privacy.values import Values

_ENCRYPTION: list[Step] = ["ALTER TABLE vault ADD COLUMN encrypted BIGINT NOT NULL DEFAULT 0"]

_RUNS: list[Step] = [
    # Every statement that format 1 makes on `runs` names this column. So a process of that release which is still
    # running stops at its next commit, before it can start anything or misread a newer run.
    "ALTER TABLE runs RENAME COLUMN budget TO cost_budget",
    "ALTER TABLE runs ADD COLUMN labels TEXT",
    "ALTER TABLE runs ADD COLUMN conversation_id TEXT",
    "ALTER TABLE runs ADD COLUMN problem TEXT",
    "ALTER TABLE runs ADD COLUMN search_text TEXT",
    "CREATE INDEX runs_by_conversation ON runs (conversation_id, started) WHERE conversation_id IS NOT NULL",
    """CREATE TABLE labels (
        run_id TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, started DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (run_id, name))""",
    "CREATE INDEX labels_by_value ON labels (name, value, started)",
    "ALTER TABLE pending ADD COLUMN expires DOUBLE PRECISION",
    "ALTER TABLE pending ADD COLUMN kind TEXT NOT NULL DEFAULT 'unknown_outcome'",
    "ALTER TABLE pending ADD COLUMN void BIGINT NOT NULL DEFAULT 0",
    """UPDATE pending SET kind = 'approval' WHERE substr(item, 1, 18) = '{"kind":"approval"'""",
    """UPDATE pending SET void = 1
        WHERE kind = 'approval' AND run_id IN (SELECT id FROM runs WHERE status = 'cancelled')""",
    "CREATE INDEX pending_undecided ON pending (asked) WHERE decision IS NULL",
]


def _move_conversations(db: Connection) -> None:
    vault = Values()
    for (name,) in db.execute("SELECT DISTINCT id FROM conversations").fetchall():
        rows = db.execute("SELECT exchange, position, messages FROM conversations WHERE id = ?", (name,)).fetchall()
        values = vault.read(db, "?", [f"conversation {name}"])
        for source, position, data in rows:
            messages = [conversations.sealed(message, None) for message in decode(data)]
            # A sub-agent's source ended in its address and a slash. Nothing says which guards the messages passed.
            exchange = conversations.Exchange(name, source.removesuffix("/"), messages, values, masking="unknown")
            conversations.insert(db, vault, exchange, position, version=position)
            if source.endswith("/") and (run_id := _run_of(db, source)):
                db.execute(conversations.JOIN, (run_id, name, 0))
        latest = max(position for _, position, _ in rows)
        db.execute("INSERT INTO conversation_versions VALUES (?, ?)", (name, latest))
    db.execute("DELETE FROM vault WHERE substr(holder, 1, 13) = 'conversation '")


def _run_of(db: Connection, source: str) -> str | None:
    """Nothing else says which conversation a sub-agent had. A source is a run's id, a space and an address."""
    while source := source.rpartition(" ")[0]:  # Both may hold spaces too.
        if db.execute("SELECT 1 FROM runs WHERE id = ?", (source,)).fetchone():
            return source
    return None


def _link_runs_to_conversations(db: Connection) -> None:
    sql = """SELECT run_id, data FROM entries WHERE substr(data, 1, 200) LIKE '%"type":"input"%'"""
    named: dict[str, str] = {}
    originals: dict[str, str] = {}
    for run_id, data in db.execute(sql).fetchall():
        if (entry := decode(data))["type"] != "input":
            continue
        if "forked_from" in entry:
            originals[run_id] = entry["forked_from"][0]
        elif name := entry.get("conversation_id"):
            named[run_id] = name
            db.execute("UPDATE runs SET conversation_id = ? WHERE id = ?", (name, run_id))
            db.execute(conversations.JOIN, (run_id, name, 0))  # It has its own copy of the history.
    for fork, original in originals.items():
        while original in originals:
            original = originals[original]
        db.execute("UPDATE runs SET forked_conversation = ? WHERE id = ?", (named.get(original), fork))
        db.execute(conversations.JOIN_FORK, (fork, original))


_CONVERSATIONS: list[Step] = [
    # It has a name of its own, so that a process of format 1 which deletes a conversation cannot delete half of one.
    "CREATE TABLE conversation_versions (id TEXT PRIMARY KEY, version BIGINT NOT NULL)",
    """CREATE TABLE exchanges (
        id TEXT PRIMARY KEY, conversation TEXT NOT NULL, source TEXT NOT NULL, position BIGINT NOT NULL,
        added BIGINT NOT NULL, removed BIGINT, masking TEXT NOT NULL, messages TEXT NOT NULL)""",
    "CREATE INDEX exchanges_by_source ON exchanges (conversation, source)",
    """CREATE TABLE conversation_runs (
        run_id TEXT NOT NULL, conversation TEXT NOT NULL, version BIGINT NOT NULL, attached BIGINT NOT NULL,
        PRIMARY KEY (run_id, conversation))""",
    "CREATE INDEX conversation_runs_by_version ON conversation_runs (conversation, version)",
    "CREATE TABLE files (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
    "CREATE TABLE file_uses (holder TEXT NOT NULL, file TEXT NOT NULL, PRIMARY KEY (holder, file))",
    "CREATE INDEX file_uses_by_file ON file_uses (file)",
    # These two let an erasure find the forks of a conversation's runs, and a conversation whose runs have gone.
    "ALTER TABLE runs ADD COLUMN forked_conversation TEXT",
    "CREATE INDEX runs_by_forked_conversation ON runs (forked_conversation) WHERE forked_conversation IS NOT NULL",
    """CREATE TABLE conversation_labels (
        conversation TEXT NOT NULL, labels TEXT NOT NULL, PRIMARY KEY (conversation, labels))""",
    # And this one a run in which only a sub-agent or an inner skill was given a customer's label.
    "CREATE TABLE inner_labels (run_id TEXT NOT NULL, labels TEXT NOT NULL, PRIMARY KEY (run_id, labels))",
    _move_conversations,
    _link_runs_to_conversations,
    "DROP TABLE conversations",
]

_EVALUATIONS: list[Step] = [
    # Set on the runs of an evaluation, to the id of the trial's own run. They stay out of all lists.
    "ALTER TABLE runs ADD COLUMN trial TEXT",
    "CREATE INDEX runs_by_trial ON runs (trial) WHERE trial IS NOT NULL",
    """CREATE TABLE evaluations (
        name TEXT PRIMARY KEY, id TEXT NOT NULL, started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        owner TEXT NOT NULL, claimed DOUBLE PRECISION NOT NULL, setup TEXT NOT NULL, summary TEXT NOT NULL)""",
    """CREATE TABLE trials (
        evaluation TEXT NOT NULL, position BIGINT NOT NULL, run_id TEXT PRIMARY KEY, data TEXT NOT NULL, texts TEXT)""",
    "CREATE INDEX trials_by_evaluation ON trials (evaluation, position)",
]

_WORKER: list[Step] = [
    """CREATE TABLE queue (
        run_id TEXT PRIMARY KEY, agent TEXT NOT NULL, task_queue TEXT NOT NULL, lease DOUBLE PRECISION NOT NULL,
        conversation_id TEXT, place BIGINT NOT NULL, in_line BIGINT NOT NULL, due DOUBLE PRECISION,
        version BIGINT NOT NULL, worker TEXT, taken DOUBLE PRECISION NOT NULL, crashes BIGINT NOT NULL,
        progress BIGINT NOT NULL, outage DOUBLE PRECISION, not_before DOUBLE PRECISION NOT NULL, stop TEXT,
        set_aside BIGINT NOT NULL)""",
    "CREATE INDEX queue_due ON queue (task_queue, due) WHERE due IS NOT NULL AND task_queue != ''",
    "CREATE INDEX queue_due_by_agent ON queue (agent, due) WHERE due IS NOT NULL AND task_queue = ''",
    "CREATE INDEX queue_taken ON queue (task_queue) WHERE worker IS NOT NULL",
    "CREATE INDEX queue_set_aside ON queue (agent) WHERE set_aside = 1",
    "CREATE INDEX queue_by_conversation ON queue (conversation_id, place) WHERE conversation_id IS NOT NULL",
    "ALTER TABLE pending ADD COLUMN signal TEXT",
    "CREATE INDEX pending_by_signal ON pending (signal) WHERE signal IS NOT NULL",
    """CREATE TABLE signals (
        key TEXT NOT NULL, id TEXT NOT NULL, sent DOUBLE PRECISION NOT NULL, delivered BIGINT NOT NULL,
        PRIMARY KEY (key, id))""",
    "CREATE INDEX signals_by_age ON signals (sent)",
    "CREATE TABLE turns (conversation_id TEXT PRIMARY KEY, run_id TEXT)",
    "CREATE TABLE events (run_id TEXT NOT NULL, id BIGINT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run_id, id))",
]


_LIMITS: list[Step] = [
    """CREATE TABLE counters (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, rule TEXT NOT NULL, keys TEXT NOT NULL,
        ends DOUBLE PRECISION, most TEXT NOT NULL, used TEXT NOT NULL, last_reset TEXT NOT NULL)""",
    "CREATE INDEX counters_by_rule ON counters (kind, rule)",
    in_key_order(
        """CREATE TABLE reservations (
        counter TEXT NOT NULL, run_id TEXT NOT NULL, effect TEXT NOT NULL, owner TEXT NOT NULL, amount TEXT NOT NULL,
        PRIMARY KEY (counter, run_id, effect))"""
    ),
    "CREATE TABLE renamed_tools (name TEXT PRIMARY KEY, first_name TEXT NOT NULL)",
]


_SPENDING: list[Step] = [
    in_key_order(
        """CREATE TABLE spending (
            label TEXT NOT NULL, value TEXT NOT NULL, first_call DOUBLE PRECISION NOT NULL, run_id TEXT NOT NULL,
            part BIGINT NOT NULL, last_call DOUBLE PRECISION NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
            calls BIGINT NOT NULL, cost DOUBLE PRECISION NOT NULL, input_tokens BIGINT NOT NULL,
            output_tokens BIGINT NOT NULL, estimates BIGINT NOT NULL,
            PRIMARY KEY (label, value, first_call, run_id, part))"""
    ),
    "ALTER TABLE runs ADD COLUMN summed DOUBLE PRECISION NOT NULL DEFAULT 0",
    "CREATE INDEX spending_by_run ON spending (run_id)",
    "CREATE INDEX runs_not_summed ON runs (id) WHERE summed != claimed",
]

STEPS = [*_ENCRYPTION, *_RUNS, *_CONVERSATIONS, *_EVALUATIONS, *_LIMITS, *_SPENDING, *_WORKER]
