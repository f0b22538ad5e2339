BEGIN TRANSACTION;
CREATE TABLE conversation_labels (
        conversation TEXT NOT NULL, labels TEXT NOT NULL, PRIMARY KEY (conversation, labels));
CREATE TABLE conversation_runs (
        run_id TEXT NOT NULL, conversation TEXT NOT NULL, version BIGINT NOT NULL, attached BIGINT NOT NULL,
        PRIMARY KEY (run_id, conversation));
CREATE TABLE conversation_versions (id TEXT PRIMARY KEY, version BIGINT NOT NULL);
CREATE TABLE counters (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, rule TEXT NOT NULL, keys TEXT NOT NULL,
        ends DOUBLE PRECISION, most TEXT NOT NULL, used TEXT NOT NULL, last_reset TEXT NOT NULL);
CREATE TABLE entries (
            run_id TEXT NOT NULL, epoch BIGINT NOT NULL, seq BIGINT NOT NULL, data TEXT NOT NULL,
            PRIMARY KEY (run_id, epoch, seq));
INSERT INTO "entries" VALUES('r',1,1,'{"type":"content","id":"d1f2d2cf9cbd87b5","origin":"user","body":{"role":"user","content":"Pay."}}');
INSERT INTO "entries" VALUES('r',1,2,'{"type":"input","add":["d1f2d2cf9cbd87b5"],"history":0,"conversation_id":null,"memory":true,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"929053aaf3da805efaaba97a"}');
INSERT INTO "entries" VALUES('r',1,3,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}');
INSERT INTO "entries" VALUES('r',1,4,'{"type":"content","id":"7b3bfa8f914579b9","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"check","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"decompose","description":"Split a large task into steps; independent ones run in parallel. Do not use it for a simple task.","parameters":{"type":"object","properties":{"needs_decomposition":{"type":"boolean"},"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}},"required":["id","description","depends_on"]}},"reason":{"type":"string"}},"required":["needs_decomposition","dag","reason"]}}]}');
INSERT INTO "entries" VALUES('r',1,5,'{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","d1f2d2cf9cbd87b5"],"tools":"7b3bfa8f914579b9"},"again":false,"agent":"payer","address":"1","at":1798884667.0579531,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('r',1,6,'{"type":"content","id":"753333dd3455cf8a","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_0a895ffb0","type":"function","function":{"name":"pay","arguments":"{\"order\":1}"}}]}}');
INSERT INTO "entries" VALUES('r',1,7,'{"type":"finished","result":{"message":"753333dd3455cf8a","finish":"tool_calls","usage":[16,16,0,0,false]},"address":"1","at":1798884667.0587573,"spend":[0,0,16,16,0]}');
INSERT INTO "entries" VALUES('r',1,8,'{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":1}},"agent":"payer","side_effect":false,"address":"2","at":1798884667.0593739}');
INSERT INTO "entries" VALUES('r',1,9,'{"type":"content","id":"01936e0c558bd649","origin":"tool","body":{"role":"tool","tool_call_id":"call_0a895ffb0","content":"Error: TimeoutError: No answer for 5ad5ae4a.","is_error":true}}');
INSERT INTO "entries" VALUES('r',1,10,'{"type":"finished","result":{"message":"01936e0c558bd649","lost":true},"address":"2","at":1798884667.0727916}');
INSERT INTO "entries" VALUES('r',1,11,'{"type":"started","kind":"ask","name":"test/function","request":{"after":"1","keep":2,"add":["753333dd3455cf8a","01936e0c558bd649"],"tools":"7b3bfa8f914579b9"},"again":false,"agent":"payer","address":"3","at":1798884667.0732884,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('r',1,12,'{"type":"content","id":"9584b1090058995a","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_459a7f1b0","type":"function","function":{"name":"check","arguments":"{}"}}]}}');
INSERT INTO "entries" VALUES('r',1,13,'{"type":"finished","result":{"message":"9584b1090058995a","finish":"tool_calls","usage":[47,14,0,0,false]},"address":"3","at":1798884667.0736816,"spend":[0,0,47,14,0]}');
INSERT INTO "entries" VALUES('r',1,14,'{"type":"content","id":"5ac829ad23de0fad","origin":"code","body":{"role":"tool","tool_call_id":"call_459a7f1b0","content":"No result. The run stopped, or is waiting for a person, before this call finished: it may not have run.","is_error":true}}');
INSERT INTO "entries" VALUES('r',1,15,'{"type":"end","status":"paused","waiting":["b1d6987bf9"]}');
CREATE TABLE evaluations (
        name TEXT PRIMARY KEY, id TEXT NOT NULL, started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        owner TEXT NOT NULL, claimed DOUBLE PRECISION NOT NULL, setup TEXT NOT NULL, summary TEXT NOT NULL);
CREATE TABLE events (run_id TEXT NOT NULL, id BIGINT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run_id, id));
CREATE TABLE exchanges (
        id TEXT PRIMARY KEY, conversation TEXT NOT NULL, source TEXT NOT NULL, position BIGINT NOT NULL,
        added BIGINT NOT NULL, removed BIGINT, masking TEXT NOT NULL, messages TEXT NOT NULL);
CREATE TABLE file_uses (holder TEXT NOT NULL, file TEXT NOT NULL, PRIMARY KEY (holder, file));
CREATE TABLE files (id TEXT PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE inner_labels (run_id TEXT NOT NULL, labels TEXT NOT NULL, PRIMARY KEY (run_id, labels));
CREATE TABLE labels (
        run_id TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, started DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (run_id, name));
CREATE TABLE pending (
            run_id TEXT NOT NULL, id TEXT NOT NULL, asked DOUBLE PRECISION NOT NULL, item TEXT NOT NULL,
            decision TEXT, expires DOUBLE PRECISION, kind TEXT NOT NULL DEFAULT 'unknown_outcome', void BIGINT NOT NULL DEFAULT 0, signal TEXT, PRIMARY KEY (run_id, id));
INSERT INTO "pending" VALUES('r','b1d6987bf9',1.79888466707380700109e+09,'{"tool":"check","arguments":{},"address":"4","key":"8ee801ec43af75a6","exact":true,"requested":{},"values":{},"defaults":{},"call_id":"call_459a7f1b0"}',NULL,NULL,'approval',0,NULL);
CREATE TABLE queue (
        run_id TEXT PRIMARY KEY, agent TEXT NOT NULL, task_queue TEXT NOT NULL, lease DOUBLE PRECISION NOT NULL,
        conversation_id TEXT, place BIGINT NOT NULL, in_line BIGINT NOT NULL, due DOUBLE PRECISION,
        version BIGINT NOT NULL, worker TEXT, taken DOUBLE PRECISION NOT NULL, crashes BIGINT NOT NULL,
        progress BIGINT NOT NULL, outage DOUBLE PRECISION, not_before DOUBLE PRECISION NOT NULL, stop TEXT,
        set_aside BIGINT NOT NULL);
CREATE TABLE renamed_tools (name TEXT PRIMARY KEY, first_name TEXT NOT NULL);
CREATE TABLE reservations (
        counter TEXT NOT NULL, run_id TEXT NOT NULL, effect TEXT NOT NULL, owner TEXT NOT NULL, amount TEXT NOT NULL,
        PRIMARY KEY (counter, run_id, effect)) WITHOUT ROWID;
CREATE TABLE runs (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, task TEXT NOT NULL, status TEXT NOT NULL,
            epoch BIGINT NOT NULL, owner TEXT NOT NULL, claimed DOUBLE PRECISION NOT NULL,
            started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
            cost DOUBLE PRECISION NOT NULL, cost_budget DOUBLE PRECISION, labels TEXT, conversation_id TEXT, problem TEXT, search_text TEXT, forked_conversation TEXT, trial TEXT, summed DOUBLE PRECISION NOT NULL DEFAULT 0);
INSERT INTO "runs" VALUES('r','payer','Pay.','paused',1,'elsewhere| 1 ab9035f04771',1.79888466702982091896e+09,1.79888466702982091896e+09,1.79888466707410478589e+09,0.0,5.0,NULL,NULL,NULL,NULL,NULL,NULL,1.79888466702982091896e+09);
CREATE TABLE signals (
        key TEXT NOT NULL, id TEXT NOT NULL, sent DOUBLE PRECISION NOT NULL, delivered BIGINT NOT NULL,
        PRIMARY KEY (key, id));
CREATE TABLE spending (
            label TEXT NOT NULL, value TEXT NOT NULL, first_call DOUBLE PRECISION NOT NULL, run_id TEXT NOT NULL,
            part BIGINT NOT NULL, last_call DOUBLE PRECISION NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
            calls BIGINT NOT NULL, cost DOUBLE PRECISION NOT NULL, input_tokens BIGINT NOT NULL,
            output_tokens BIGINT NOT NULL, estimates BIGINT NOT NULL,
            PRIMARY KEY (label, value, first_call, run_id, part)) WITHOUT ROWID;
INSERT INTO "spending" VALUES('','',1.79888466705795311935e+09,'r',0,1.79888466707328844064e+09,'payer','test/function',2,0.0,63,30,0);
CREATE TABLE surefoot (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "surefoot" VALUES('version','2');
INSERT INTO "surefoot" VALUES('key','a82fa4566d467ff62ff16e0336044c7c568dfe4671c6cccd4ce526f3932172a9');
CREATE TABLE trials (
        evaluation TEXT NOT NULL, position BIGINT NOT NULL, run_id TEXT PRIMARY KEY, data TEXT NOT NULL, texts TEXT);
CREATE TABLE turns (conversation_id TEXT PRIMARY KEY, run_id TEXT);
CREATE TABLE vault (
            holder TEXT NOT NULL, placeholder TEXT NOT NULL, value TEXT NOT NULL, encrypted BIGINT NOT NULL DEFAULT 0,
            PRIMARY KEY (holder, placeholder));
CREATE INDEX runs_by_start ON runs (started);
CREATE INDEX runs_by_status ON runs (status, started);
CREATE INDEX runs_by_agent ON runs (agent, started);
CREATE INDEX runs_by_conversation ON runs (conversation_id, started) WHERE conversation_id IS NOT NULL;
CREATE INDEX labels_by_value ON labels (name, value, started);
CREATE INDEX pending_undecided ON pending (asked) WHERE decision IS NULL;
CREATE INDEX exchanges_by_source ON exchanges (conversation, source);
CREATE INDEX conversation_runs_by_version ON conversation_runs (conversation, version);
CREATE INDEX file_uses_by_file ON file_uses (file);
CREATE INDEX runs_by_forked_conversation ON runs (forked_conversation) WHERE forked_conversation IS NOT NULL;
CREATE INDEX runs_by_trial ON runs (trial) WHERE trial IS NOT NULL;
CREATE INDEX trials_by_evaluation ON trials (evaluation, position);
CREATE INDEX counters_by_rule ON counters (kind, rule);
CREATE INDEX spending_by_run ON spending (run_id);
CREATE INDEX runs_not_summed ON runs (id) WHERE summed != claimed;
CREATE INDEX queue_due ON queue (task_queue, due) WHERE due IS NOT NULL AND task_queue != '';
CREATE INDEX queue_due_by_agent ON queue (agent, due) WHERE due IS NOT NULL AND task_queue = '';
CREATE INDEX queue_taken ON queue (task_queue) WHERE worker IS NOT NULL;
CREATE INDEX queue_set_aside ON queue (agent) WHERE set_aside = 1;
CREATE INDEX queue_by_conversation ON queue (conversation_id, place) WHERE conversation_id IS NOT NULL;
CREATE INDEX pending_by_signal ON pending (signal) WHERE signal IS NOT NULL;
CREATE INDEX signals_by_age ON signals (sent);
COMMIT;
