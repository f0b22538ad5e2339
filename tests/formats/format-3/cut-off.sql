BEGIN TRANSACTION;
CREATE TABLE answers (
        fingerprint TEXT NOT NULL, run_id TEXT NOT NULL, outsider TEXT, PRIMARY KEY (fingerprint, run_id));
CREATE TABLE audit (
        lane BIGINT NOT NULL, position BIGINT NOT NULL, at BIGINT NOT NULL, kind TEXT NOT NULL, tool TEXT,
        facts TEXT NOT NULL, run_id TEXT, conversation_id TEXT, labels TEXT, details TEXT, erased TEXT,
        link TEXT NOT NULL, PRIMARY KEY (lane, position)) WITHOUT ROWID;
INSERT INTO "audit" VALUES(0,1,1798895712238005,'call','pay','{"agent":"desk","effect":"2","outcome":"in_doubt"}','cancelled',NULL,'{"tenant":"acme"}','{"salt":"a09bce85987c9e7e","arguments":{"order":3},"reason":null}',NULL,'72b41a12a6b7ef5301561fd994c734fe');
INSERT INTO "audit" VALUES(0,2,1798895712242490,'call','pay','{"agent":"desk","effect":"2","outcome":"in_doubt"}','decided',NULL,'{"tenant":"acme"}','{"salt":"c7d5baa45c950915","arguments":{"order":4},"reason":null}',NULL,'13ddd365f6f5f411cc5faec0d32a3df9');
INSERT INTO "audit" VALUES(0,3,1798895712243043,'resolved','pay','{"agent":"desk","effect":"2","outcome":"happened","by":{"in_vault":"fae5ef1f46d78159b18a8156"},"roles":[],"approved_by":[]}','decided',NULL,'{"tenant":"acme"}','{"salt":"4e9164c2d54bc9d3","arguments":{"order":4},"reason":null,"requested_by":null}',NULL,'4eb856052f71ef6f3fc883ec2de065be');
INSERT INTO "audit" VALUES(0,4,1798895712268279,'call','wait_for_payment','{"agent":"desk","effect":"2","outcome":"done"}','invoice',NULL,'{"tenant":"acme"}','{"salt":"2477b533eef5c74f","arguments":{},"reason":null}',NULL,'01882bc2eba07d91acdf6c4daf9ba21e');
INSERT INTO "audit" VALUES(0,5,1798895712276299,'call','ask_briefly','{"agent":"desk","effect":"2","outcome":"done"}','deadline',NULL,'{"tenant":"acme"}','{"salt":"fab74f04570c2e16","arguments":{},"reason":null}',NULL,'ff211b8a87f3f334c239964d79b99b4d');
INSERT INTO "audit" VALUES(0,6,1798895712285226,'call','ask_size','{"agent":"desk","effect":"2","outcome":"done"}','answered',NULL,'{"tenant":"acme"}','{"salt":"7561e5817bcb427d","arguments":{},"reason":null}',NULL,'6f46ae6281f0421c0b4e5a21c3fe9cd1');
INSERT INTO "audit" VALUES(0,7,1798895712287708,'approved','write_off','{"agent":"desk","effect":"2","outcome":null,"by":{"in_vault":"fae5ef1f46d78159b18a8156"},"roles":[],"approved_by":[]}','approved',NULL,'{"tenant":"acme"}','{"salt":"fc73c81faae0ec13","arguments":{"amount":437},"reason":null,"requested_by":null}',NULL,'83e30515f502cbe5021a5ca3a7bfee2e');
CREATE TABLE audit_lanes (lane BIGINT PRIMARY KEY, length BIGINT NOT NULL, state TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "audit_lanes" VALUES(0,7,'83e30515f502cbe5021a5ca3a7bfee2e12017f5a746bc476a06e2b135da2879d');
CREATE TABLE chat_messages (run_id TEXT PRIMARY KEY, message_id TEXT NOT NULL);
CREATE TABLE conversation_labels (
        conversation TEXT NOT NULL, labels TEXT NOT NULL, PRIMARY KEY (conversation, labels));
CREATE TABLE conversation_runs (
        run_id TEXT NOT NULL, conversation TEXT NOT NULL, version BIGINT NOT NULL, attached BIGINT NOT NULL,
        PRIMARY KEY (run_id, conversation));
CREATE TABLE conversation_versions (id TEXT PRIMARY KEY, version BIGINT NOT NULL, active DOUBLE PRECISION NOT NULL DEFAULT 0);
CREATE TABLE counters (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, rule TEXT NOT NULL, keys TEXT NOT NULL,
        ends DOUBLE PRECISION, most TEXT NOT NULL, used TEXT NOT NULL, last_reset TEXT NOT NULL, carried TEXT NOT NULL DEFAULT '0');
INSERT INTO "counters" VALUES('b4ae9624d2600b983459937b7f4ba6fb','limit','pay','calls for each order','{"order":"2059b11090b0471dc9519c2e"}',NULL,'1','1','','0');
INSERT INTO "counters" VALUES('e4ddede8f15868db0456269dbd37c30c','limit','pay','calls for each order','{"order":"c2158ead65fc14dbc88e8c77"}',NULL,'1','1','','0');
INSERT INTO "counters" VALUES('e96f2b55d92242df15c0f0835f69e4db','limit','pay','calls for each order','{"order":"8a5647a4823f406b247fbf84"}',NULL,'1','1','','0');
INSERT INTO "counters" VALUES('e875a3abfb3eca5bfb1ec656c75366fe','limit','pay','calls for each order','{"order":"92fc13c5d1b157ec2dee10c0"}',NULL,'1','1','','0');
INSERT INTO "counters" VALUES('8e6746590f24af9d0c5854f060bfe631','limit','pay','calls for each order','{"order":"f6382fd86f0747dea6ec480f"}',NULL,'1','1','','0');
CREATE TABLE entries (
            run_id TEXT NOT NULL, epoch BIGINT NOT NULL, seq BIGINT NOT NULL, data TEXT NOT NULL,
            PRIMARY KEY (run_id, epoch, seq));
INSERT INTO "entries" VALUES('cancelled',1,2,'{"type":"content","id":"e38d1f6eb7087e36","origin":"user","body":{"role":"user","content":"cancelled"}}
{"type":"input","add":["e38d1f6eb7087e36"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"cc525525f4beaa207a122b6e"}');
INSERT INTO "entries" VALUES('cancelled',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","e38d1f6eb7087e36"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798895705.2513628,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('cancelled',1,8,'{"type":"content","id":"13fc00e889bf9465","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_398c53380","type":"function","function":{"name":"pay","arguments":"{\"order\":3}"}}]}}
{"type":"finished","result":{"message":"13fc00e889bf9465","finish":"tool_calls","usage":[17,16,0,0,false]},"address":"1","at":1798895705.251846,"spend":[0,0,17,16,0]}
{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":3}},"agent":"desk","side_effect":true,"key":"cd90a135e2b6e56803a056be1abeca2d","address":"2","at":1798895705.2540112}');
INSERT INTO "entries" VALUES('decided',1,2,'{"type":"content","id":"76dfa56f036961c2","origin":"user","body":{"role":"user","content":"decided"}}
{"type":"input","add":["76dfa56f036961c2"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"3e68ed9311c7b86efcb4cfa3"}');
INSERT INTO "entries" VALUES('decided',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","76dfa56f036961c2"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798895706.4837828,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('decided',1,8,'{"type":"content","id":"0ec1919700e4c8c0","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_e91edee90","type":"function","function":{"name":"pay","arguments":"{\"order\":4}"}}]}}
{"type":"finished","result":{"message":"0ec1919700e4c8c0","finish":"tool_calls","usage":[16,16,0,0,false]},"address":"1","at":1798895706.4844117,"spend":[0,0,16,16,0]}
{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":4}},"agent":"desk","side_effect":true,"key":"a2f90d426ade85652d1f34e4389e54a3","address":"2","at":1798895706.4862175}');
INSERT INTO "entries" VALUES('pay',1,2,'{"type":"content","id":"209f727994a5edd3","origin":"user","body":{"role":"user","content":"pay"}}
{"type":"input","add":["209f727994a5edd3"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"94cbeeaaffed7380158567e2"}');
INSERT INTO "entries" VALUES('pay',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","209f727994a5edd3"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798895707.6491423,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('pay',1,8,'{"type":"content","id":"f812dd4eec165624","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_73fdc4f20","type":"function","function":{"name":"pay","arguments":"{\"order\":1}"}}]}}
{"type":"finished","result":{"message":"f812dd4eec165624","finish":"tool_calls","usage":[15,16,0,0,false]},"address":"1","at":1798895707.6496136,"spend":[0,0,15,16,0]}
{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":1}},"agent":"desk","side_effect":true,"key":"8f1ac128068db642470299b6690198a6","address":"2","at":1798895707.650837}');
INSERT INTO "entries" VALUES('transfer',1,2,'{"type":"content","id":"fd2a92a89b053dc9","origin":"user","body":{"role":"user","content":"transfer"}}
{"type":"input","add":["fd2a92a89b053dc9"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"e085e63cf2eaefeb5c995257"}');
INSERT INTO "entries" VALUES('transfer',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","fd2a92a89b053dc9"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798895708.7873697,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('transfer',1,8,'{"type":"content","id":"e3c9d2327e91d305","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_fbd64a240","type":"function","function":{"name":"transfer","arguments":"{}"}}]}}
{"type":"finished","result":{"message":"e3c9d2327e91d305","finish":"tool_calls","usage":[17,14,0,0,false]},"address":"1","at":1798895708.7877908,"spend":[0,0,17,14,0]}
{"type":"started","kind":"call","name":"transfer","request":{"arguments":{}},"agent":"desk","side_effect":true,"key":"223ff441202fe0f6488ba9306ce79e9e","key_lasts":82800.0,"address":"2","at":1798895708.7885242}');
INSERT INTO "entries" VALUES('delegate',1,2,'{"type":"content","id":"dc763425b4fe316b","origin":"user","body":{"role":"user","content":"delegate"}}
{"type":"input","add":["dc763425b4fe316b"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"43fabe3c41a7a91021db19e0"}');
INSERT INTO "entries" VALUES('delegate',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","dc763425b4fe316b"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798895709.9954605,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('delegate',1,8,'{"type":"content","id":"7c5c5228dadfbe9e","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_116167910","type":"function","function":{"name":"clerk","arguments":"{\"task\":\"order 5\"}"}}]}}
{"type":"finished","result":{"message":"7c5c5228dadfbe9e","finish":"tool_calls","usage":[17,18,0,0,false]},"address":"1","at":1798895709.995928,"spend":[0,0,17,18,0]}
{"type":"started","kind":"call","name":"clerk","request":{"arguments":{"task":"order 5"}},"agent":"desk","side_effect":false,"key":"31ec4e2572b5b49a5fa526773c627e05","delegates":true,"address":"2","at":1798895709.997497}');
INSERT INTO "entries" VALUES('delegate',1,12,'{"type":"scope","address":"2/@clerk","kind":"agent","task_key":"0c80664003582041f9d969a7"}
{"type":"content","id":"555e6e02bbf87ffe","origin":"model","body":{"role":"user","content":"order 5"}}
{"type":"content","id":"828bd6840d3fcaae","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","555e6e02bbf87ffe"],"tools":"828bd6840d3fcaae"},"again":false,"agent":"clerk","scope":"clerk","address":"2/@clerk/1","at":1798895709.9984095,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('delegate',1,15,'{"type":"content","id":"e2756001c29f928a","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_67e481e00","type":"function","function":{"name":"pay","arguments":"{\"order\":5}"}}]}}
{"type":"finished","result":{"message":"e2756001c29f928a","finish":"tool_calls","usage":[16,16,0,0,false]},"address":"2/@clerk/1","at":1798895709.9987154,"spend":[0,0,16,16,0]}
{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":5}},"agent":"clerk","scope":"clerk","side_effect":true,"key":"8457899ac830df4b105e1a2f6b1470a4","address":"2/@clerk/2","at":1798895709.9991558}');
INSERT INTO "entries" VALUES('step',1,1,'{"type":"input","entry":"March","entry_is_json":true,"kind":"skill","task_key":"107d659149bc3f8c524e6367"}');
INSERT INTO "entries" VALUES('step',1,3,'{"type":"step","address":"@send","number":1,"status":"started"}
{"type":"started","kind":"call","name":"send","request":{"arguments":{"entry":"March","prev":null}},"agent":"payroll","scope":"send","side_effect":true,"key":"160c73abe63bc74aa8aa26b6468ba6ef","address":"@send/1","at":1798895711.1262264}');
INSERT INTO "entries" VALUES('submitted',1,1,'{"type":"input","kind":"submitted","submission":"bdb1f7b63292c38b2bdb9308","submitted_to":["",30.0]}');
INSERT INTO "entries" VALUES('submitted',2,2,'{"type":"content","id":"cab5e47122f09626","origin":"user","body":{"role":"user","content":"submitted"}}
{"type":"input","kind":"agent","submission":"bdb1f7b63292c38b2bdb9308","submitted_to":["",30.0],"add":["cab5e47122f09626"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"task_key":"4a4b455bb24e117bd9225057"}');
INSERT INTO "entries" VALUES('submitted',2,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","cab5e47122f09626"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798895712.1882699,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('submitted',2,8,'{"type":"content","id":"d7dcc9610283083f","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_840435430","type":"function","function":{"name":"pay","arguments":"{\"order\":2}"}}]}}
{"type":"finished","result":{"message":"d7dcc9610283083f","finish":"tool_calls","usage":[17,16,0,0,false]},"address":"1","at":1798895712.190059,"spend":[0,0,17,16,0]}
{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":2}},"agent":"desk","side_effect":true,"key":"0c0c640228f34353c4c535f5ef57931f","address":"2","at":1798895712.2020543}');
INSERT INTO "entries" VALUES('approved',1,2,'{"type":"content","id":"864b8e24bc1016ba","origin":"user","body":{"role":"user","content":"approved"}}
{"type":"input","add":["864b8e24bc1016ba"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"72ad0cbe4438b3b8f788802f"}');
INSERT INTO "entries" VALUES('approved',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","864b8e24bc1016ba"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798895712.2523887,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('approved',1,7,'{"type":"content","id":"881acc42b3336e2c","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_8285996b0","type":"function","function":{"name":"write_off","arguments":"{\"amount\":900}"}}]}}
{"type":"finished","result":{"message":"881acc42b3336e2c","finish":"tool_calls","usage":[17,17,0,0,false]},"address":"1","at":1798895712.2540069,"spend":[0,0,17,17,0]}');
INSERT INTO "entries" VALUES('approved',1,9,'{"type":"content","id":"af08ee494249210d","origin":"code","body":{"role":"tool","tool_call_id":"call_8285996b0","content":"No result. The run stopped, or is waiting for a person, before this call finished: it may not have run.","is_error":true}}
{"type":"end","status":"paused","waiting":["3ff20f89f4"]}');
INSERT INTO "entries" VALUES('invoice',1,2,'{"type":"content","id":"9d663a8418d3af6f","origin":"user","body":{"role":"user","content":"invoice"}}
{"type":"input","add":["9d663a8418d3af6f"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"7baa6bede1a7c5e1089c9426"}');
INSERT INTO "entries" VALUES('invoice',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","9d663a8418d3af6f"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798895712.2655628,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('invoice',1,8,'{"type":"content","id":"7b9f66c97a7c8851","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_a43f8afe0","type":"function","function":{"name":"wait_for_payment","arguments":"{}"}}]}}
{"type":"finished","result":{"message":"7b9f66c97a7c8851","finish":"tool_calls","usage":[16,14,0,0,false]},"address":"1","at":1798895712.2659004,"spend":[0,0,16,14,0]}
{"type":"started","kind":"call","name":"wait_for_payment","request":{"arguments":{}},"agent":"desk","side_effect":true,"key":"ba7858c7e81b0ac6ec3bc0011018528d","address":"2","at":1798895712.2660398}');
INSERT INTO "entries" VALUES('invoice',1,9,'{"type":"returned","returned":{"text":"","failed":false,"wait":{"prompt":null,"key":"invoice-7","signal":"58ef802fb5278cfdb94bfd45","schema":{},"type":":","timeout":86400.0,"until":1798982112.2676013}},"address":"2","at":1798895712.2676067}');
INSERT INTO "entries" VALUES('invoice',1,11,'{"type":"content","id":"4fb797d7b5b13fb6","origin":"code","body":{"role":"tool","tool_call_id":"call_a43f8afe0","content":"No result. The run stopped, or is waiting for a person, before this call finished: it may not have run.","is_error":true}}
{"type":"end","status":"paused","waiting":["0854c504d5"]}');
INSERT INTO "entries" VALUES('deadline',1,2,'{"type":"content","id":"7914bdbf57eb7439","origin":"user","body":{"role":"user","content":"deadline"}}
{"type":"input","add":["7914bdbf57eb7439"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"0302c84c9306031c0a247cfd"}');
INSERT INTO "entries" VALUES('deadline',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","7914bdbf57eb7439"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798895712.272575,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('deadline',1,8,'{"type":"content","id":"6b3ec68ba94bbee4","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_459520110","type":"function","function":{"name":"ask_briefly","arguments":"{}"}}]}}
{"type":"finished","result":{"message":"6b3ec68ba94bbee4","finish":"tool_calls","usage":[17,14,0,0,false]},"address":"1","at":1798895712.2744858,"spend":[0,0,17,14,0]}
{"type":"started","kind":"call","name":"ask_briefly","request":{"arguments":{}},"agent":"desk","side_effect":true,"key":"5558327559386dd2d54230fa6a46cbed","address":"2","at":1798895712.274601}');
INSERT INTO "entries" VALUES('deadline',1,9,'{"type":"returned","returned":{"text":"","failed":false,"wait":{"prompt":"Still there?","key":null,"signal":null,"schema":{},"type":":","timeout":5.0,"until":1798895717.275807}},"address":"2","at":1798895712.2758107}');
INSERT INTO "entries" VALUES('deadline',1,11,'{"type":"content","id":"039a560edcc3d039","origin":"code","body":{"role":"tool","tool_call_id":"call_459520110","content":"No result. The run stopped, or is waiting for a person, before this call finished: it may not have run.","is_error":true}}
{"type":"end","status":"paused","waiting":["0854c504d5"]}');
INSERT INTO "entries" VALUES('answered',1,2,'{"type":"content","id":"d80c3e6011f88ef1","origin":"user","body":{"role":"user","content":"answered"}}
{"type":"input","add":["d80c3e6011f88ef1"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"75eff2270e9a2df52cbf1c3e"}');
INSERT INTO "entries" VALUES('answered',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","d80c3e6011f88ef1"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798895712.2823443,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('answered',1,8,'{"type":"content","id":"784e6f48e1f79a65","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_8a5b95050","type":"function","function":{"name":"ask_size","arguments":"{}"}}]}}
{"type":"finished","result":{"message":"784e6f48e1f79a65","finish":"tool_calls","usage":[17,14,0,0,false]},"address":"1","at":1798895712.2826524,"spend":[0,0,17,14,0]}
{"type":"started","kind":"call","name":"ask_size","request":{"arguments":{}},"agent":"desk","side_effect":true,"key":"4bc723d7e7a20dc58256349067d633ca","address":"2","at":1798895712.2827618}');
INSERT INTO "entries" VALUES('answered',1,9,'{"type":"returned","returned":{"text":"","failed":false,"wait":{"prompt":"Which size?","key":null,"signal":null,"schema":{"type":"integer"},"type":"builtins:int","timeout":null,"until":null}},"address":"2","at":1798895712.2845578}');
INSERT INTO "entries" VALUES('answered',1,11,'{"type":"content","id":"215620a379bcc9d5","origin":"code","body":{"role":"tool","tool_call_id":"call_8a5b95050","content":"No result. The run stopped, or is waiting for a person, before this call finished: it may not have run.","is_error":true}}
{"type":"end","status":"paused","waiting":["0854c504d5"]}');
CREATE TABLE evaluations (
        name TEXT PRIMARY KEY, id TEXT NOT NULL, started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        owner TEXT NOT NULL, claimed DOUBLE PRECISION NOT NULL, setup TEXT NOT NULL, summary TEXT NOT NULL);
CREATE TABLE events (run_id TEXT NOT NULL, id BIGINT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run_id, id));
INSERT INTO "events" VALUES('submitted',2000000002,'{"type":"model_call","scope":"","model":"test/function","usage":{"input_tokens":17,"output_tokens":16,"cached_tokens":0,"cache_write_tokens":0,"estimated":false,"reasoning_tokens":0,"billing":{"tier":"","regional":false,"long_cache_tokens":null,"image_tokens":0,"dollars":null}},"cost":0.0,"key":"model_call 1"}');
INSERT INTO "events" VALUES('submitted',2000000004,'{"type":"tool_call","scope":"","tool":"pay","arguments":{"order":2},"cancel":false,"call_id":"call_840435430","key":"tool_call 2"}');
CREATE TABLE exchanges (
        id TEXT PRIMARY KEY, conversation TEXT NOT NULL, source TEXT NOT NULL, position BIGINT NOT NULL,
        added BIGINT NOT NULL, removed BIGINT, masking TEXT NOT NULL, messages TEXT NOT NULL);
CREATE TABLE file_uses (holder TEXT NOT NULL, file TEXT NOT NULL, PRIMARY KEY (holder, file));
CREATE TABLE files (id TEXT PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE holds (id TEXT PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE inner_labels (run_id TEXT NOT NULL, labels TEXT NOT NULL, PRIMARY KEY (run_id, labels));
CREATE TABLE labels (
        run_id TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, started DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (run_id, name));
INSERT INTO "labels" VALUES('cancelled','tenant','acme',1.79889570524350953101e+09);
INSERT INTO "labels" VALUES('decided','tenant','acme',1.7988957064795970917e+09);
INSERT INTO "labels" VALUES('pay','tenant','acme',1.79889570764533424378e+09);
INSERT INTO "labels" VALUES('transfer','tenant','acme',1.79889570878285670282e+09);
INSERT INTO "labels" VALUES('delegate','tenant','acme',1.79889570999056410795e+09);
INSERT INTO "labels" VALUES('submitted','tenant','acme',1.79889571218414115903e+09);
INSERT INTO "labels" VALUES('approved','tenant','acme',1.79889571224802899363e+09);
INSERT INTO "labels" VALUES('invoice','tenant','acme',1.79889571226226234433e+09);
INSERT INTO "labels" VALUES('deadline','tenant','acme',1.79889571227172303203e+09);
INSERT INTO "labels" VALUES('answered','tenant','acme',1.79889571228151249888e+09);
CREATE TABLE limit_versions (id TEXT PRIMARY KEY, data TEXT NOT NULL);
INSERT INTO "limit_versions" VALUES('f32cf6e87a552520','{"tool":"pay","agent":"desk","parameters":["order"],"shapes":[{"name":null,"of":null,"per":["order"],"period":null}],"declared":[],"starting_anew":[]}');
INSERT INTO "limit_versions" VALUES('02d067312947e487','{"tool":"pay","agent":"clerk","parameters":["order"],"shapes":[{"name":null,"of":null,"per":["order"],"period":null}],"declared":[],"starting_anew":[]}');
CREATE TABLE notices (
        run_id TEXT NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL, due DOUBLE PRECISION, tries BIGINT NOT NULL,
        PRIMARY KEY (run_id, kind, subject));
CREATE TABLE pending (
            run_id TEXT NOT NULL, id TEXT NOT NULL, asked DOUBLE PRECISION NOT NULL, item TEXT NOT NULL,
            decision TEXT, expires DOUBLE PRECISION, kind TEXT NOT NULL DEFAULT 'unknown_outcome', void BIGINT NOT NULL DEFAULT 0, signal TEXT, tally TEXT, announced BIGINT NOT NULL DEFAULT 0, PRIMARY KEY (run_id, id));
INSERT INTO "pending" VALUES('cancelled','8c8ae2c321',1.79889570525401115415e+09,'{"tool":"pay","arguments":{"order":3},"address":"2","key":"d7c3dbf7bf999a5d","exact":true,"idempotency_key":"cd90a135e2b6e56803a056be1abeca2d"}',NULL,NULL,'unknown_outcome',0,NULL,NULL,0);
INSERT INTO "pending" VALUES('decided','8d160832b1',1.79889570648621749879e+09,'{"tool":"pay","arguments":{"order":4},"address":"2","key":"c9e8a926d688717e","exact":true,"idempotency_key":"a2f90d426ade85652d1f34e4389e54a3"}','{"verdict":"resolved","result":"It went through.","by":"[EMAIL_d6f44c]","at":"2027-01-02T13:15:12+00:00"}',NULL,'unknown_outcome',0,NULL,NULL,0);
INSERT INTO "pending" VALUES('approved','3ff20f89f4',1.79889571225424170497e+09,'{"tool":"write_off","arguments":{"amount":900},"address":"2","key":"04498962443afee1","exact":true,"requested":{"amount":900},"call_id":"call_8285996b0","values":{"amount":900},"defaults":{}}','{"verdict":"approved","by":"[EMAIL_d6f44c]","at":"2027-01-02T13:15:12+00:00","arguments":{"amount":437}}',NULL,'approval',0,NULL,'{"signatures":[{"by":"[EMAIL_d6f44c]","person":"590ef647e55b03865c3e9fcb","roles":[],"at":"2027-01-02T13:15:12+00:00","token":"9c896080345dde5c","totals":{}}],"edited":{"amount":437},"edits":1}',0);
INSERT INTO "pending" VALUES('invoice','0854c504d5',1.79889571226765441896e+09,'{"tool":"wait_for_payment","arguments":{},"address":"2","key":"3212d6d8cb728743","exact":true,"call_id":"call_a43f8afe0","wait_key":"invoice-7","schema":{}}',NULL,1.79898211226760125153e+09,'input',0,'58ef802fb5278cfdb94bfd45',NULL,0);
INSERT INTO "pending" VALUES('deadline','0854c504d5',1.79889571227584838864e+09,'{"tool":"ask_briefly","arguments":{},"address":"2","key":"b28bf062e3139443","exact":true,"call_id":"call_459520110","prompt":"Still there?","schema":{}}',NULL,1.79889571727580690379e+09,'input',0,NULL,NULL,0);
INSERT INTO "pending" VALUES('answered','0854c504d5',1.79889571228460717206e+09,'{"tool":"ask_size","arguments":{},"address":"2","key":"2cdc788346fd89a0","exact":true,"call_id":"call_8a5b95050","prompt":"Which size?","schema":{"type":"integer"}}','{"verdict":"answered","by":"lee","at":"2027-01-02T13:15:12+00:00","value_key":"352aa330ac609bfcb13cf766"}',NULL,'input',0,NULL,NULL,0);
CREATE TABLE queue (
        run_id TEXT PRIMARY KEY, agent TEXT NOT NULL, task_queue TEXT NOT NULL, lease DOUBLE PRECISION NOT NULL,
        conversation_id TEXT, place BIGINT NOT NULL, in_line BIGINT NOT NULL, due DOUBLE PRECISION,
        version BIGINT NOT NULL, worker TEXT, taken DOUBLE PRECISION NOT NULL, crashes BIGINT NOT NULL,
        progress BIGINT NOT NULL, outage DOUBLE PRECISION, not_before DOUBLE PRECISION NOT NULL, stop TEXT,
        set_aside BIGINT NOT NULL, tried_by TEXT NOT NULL DEFAULT '', share TEXT NOT NULL DEFAULT '');
INSERT INTO "queue" VALUES('submitted','desk','',30.0,NULL,0,0,NULL,1,'elsewhere| 1 04ee97760d82/fdef0e1782b9',1.79889571218631482123e+09,0,0,NULL,0.0,NULL,0,'','');
CREATE TABLE renamed_tools (name TEXT PRIMARY KEY, first_name TEXT NOT NULL);
CREATE TABLE requests (
        run_id TEXT PRIMARY KEY, caller TEXT NOT NULL, fingerprint TEXT NOT NULL, asked DOUBLE PRECISION NOT NULL,
        handler TEXT NOT NULL, answered BIGINT NOT NULL);
CREATE TABLE reservations (
        counter TEXT NOT NULL, run_id TEXT NOT NULL, effect TEXT NOT NULL, owner TEXT NOT NULL, amount TEXT NOT NULL,
        PRIMARY KEY (counter, run_id, effect)) WITHOUT ROWID;
INSERT INTO "reservations" VALUES('8e6746590f24af9d0c5854f060bfe631','submitted','2','elsewhere| 1 02bc96240fc2/fdef0e1782b9','1');
INSERT INTO "reservations" VALUES('b4ae9624d2600b983459937b7f4ba6fb','cancelled','2','elsewhere| 1 c3f55b5bf25a/fdef0e178011','1');
INSERT INTO "reservations" VALUES('e4ddede8f15868db0456269dbd37c30c','decided','2','elsewhere| 1 01b32cd9e7b2/fdef0e17806e','1');
INSERT INTO "reservations" VALUES('e875a3abfb3eca5bfb1ec656c75366fe','delegate','2/@clerk/2','elsewhere| 1 7946121a47ac/fdef0e1781cf','1');
INSERT INTO "reservations" VALUES('e96f2b55d92242df15c0f0835f69e4db','pay','2','elsewhere| 1 f7b9ec3bbfcc/fdef0e1780e9','1');
CREATE TABLE runs (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, task TEXT NOT NULL, status TEXT NOT NULL,
            epoch BIGINT NOT NULL, owner TEXT NOT NULL, claimed DOUBLE PRECISION NOT NULL,
            started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
            cost DOUBLE PRECISION NOT NULL, max_cost DOUBLE PRECISION, labels TEXT, conversation_id TEXT, problem TEXT, search_text TEXT, forked_conversation TEXT, trial TEXT, summed DOUBLE PRECISION NOT NULL DEFAULT 0, requested_by TEXT, attention TEXT);
INSERT INTO "runs" VALUES('cancelled','desk','cancelled','cancelled',2,'elsewhere| 1 c3f55b5bf25a/fdef0e178011',1.79889570524350953101e+09,1.79889570524350953101e+09,1.79889571223705911637e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('decided','desk','decided','running',1,'elsewhere| 1 01b32cd9e7b2/fdef0e17806e',1.7988957064795970917e+09,1.7988957064795970917e+09,1798895706.48192,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('pay','desk','pay','running',1,'elsewhere| 1 f7b9ec3bbfcc/fdef0e1780e9',1.79889570764533424378e+09,1.79889570764533424378e+09,1.79889570764692640304e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('transfer','desk','transfer','running',1,'elsewhere| 1 6699355a7cde/fdef0e17815e',1.79889570878285670282e+09,1.79889570878285670282e+09,1.79889570878427743905e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('delegate','desk','delegate','running',1,'elsewhere| 1 7946121a47ac/fdef0e1781cf',1.79889570999056410795e+09,1.79889570999056410795e+09,1.79889570999272704128e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('step','payroll','March','running',1,'elsewhere| 1 1b26ec74aae9/fdef0e178249',1.79889571112268877028e+09,1.79889571112268877028e+09,1.79889571112362718586e+09,0.0,5.0,NULL,NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('submitted','desk','submitted','running',2,'elsewhere| 1 02bc96240fc2/fdef0e1782b9',1.79889571218631482123e+09,1.79889571218414115903e+09,1.79889571218829727168e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('approved','desk','approved','paused',1,'elsewhere| 1 1aed0703269f/fdef0e177fa5',1.79889571224802899363e+09,1.79889571224802899363e+09,1.7988957122548379898e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,1.79889571224802899363e+09,NULL,NULL);
INSERT INTO "runs" VALUES('invoice','desk','invoice','paused',1,'elsewhere| 1 96dbcf3f0190/fdef0e177fa5',1.79889571226226234433e+09,1.79889571226226234433e+09,1.79889571226891756055e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,1.79889571226226234433e+09,NULL,NULL);
INSERT INTO "runs" VALUES('deadline','desk','deadline','paused',1,'elsewhere| 1 bb77d35f8032/fdef0e177fa5',1.79889571227172303203e+09,1.79889571227172303203e+09,1.7988957122760384083e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,1.79889571227172303203e+09,NULL,NULL);
INSERT INTO "runs" VALUES('answered','desk','answered','paused',1,'elsewhere| 1 c98e58fceda4/fdef0e177fa5',1.79889571228151249888e+09,1.79889571228151249888e+09,1.79889571228478622436e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,1.79889571228151249888e+09,NULL,NULL);
CREATE TABLE signals (
        key TEXT NOT NULL, id TEXT NOT NULL, sent DOUBLE PRECISION NOT NULL, delivered BIGINT NOT NULL, value_key TEXT NOT NULL DEFAULT '', labels TEXT NOT NULL DEFAULT '',
        PRIMARY KEY (key, id));
CREATE TABLE spending (
            label TEXT NOT NULL, value TEXT NOT NULL, first_call DOUBLE PRECISION NOT NULL, run_id TEXT NOT NULL,
            part BIGINT NOT NULL, last_call DOUBLE PRECISION NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
            calls BIGINT NOT NULL, cost DOUBLE PRECISION NOT NULL, input_tokens BIGINT NOT NULL,
            output_tokens BIGINT NOT NULL, estimates BIGINT NOT NULL, cached_tokens BIGINT NOT NULL DEFAULT 0,
            PRIMARY KEY (label, value, first_call, run_id, part)) WITHOUT ROWID;
INSERT INTO "spending" VALUES('','',1.79889571225238871577e+09,'approved',0,1.79889571225238871577e+09,'desk','test/function',1,0.0,17,17,0,0);
INSERT INTO "spending" VALUES('','',1.79889571226556277275e+09,'invoice',0,1.79889571226556277275e+09,'desk','test/function',1,0.0,16,14,0,0);
INSERT INTO "spending" VALUES('','',1.79889571227257490156e+09,'deadline',0,1.79889571227257490156e+09,'desk','test/function',1,0.0,17,14,0,0);
INSERT INTO "spending" VALUES('','',1.79889571228234434129e+09,'answered',0,1.79889571228234434129e+09,'desk','test/function',1,0.0,17,14,0,0);
INSERT INTO "spending" VALUES('tenant','acme',1.79889571225238871577e+09,'approved',0,1.79889571225238871577e+09,'desk','test/function',1,0.0,17,17,0,0);
INSERT INTO "spending" VALUES('tenant','acme',1.79889571226556277275e+09,'invoice',0,1.79889571226556277275e+09,'desk','test/function',1,0.0,16,14,0,0);
INSERT INTO "spending" VALUES('tenant','acme',1.79889571227257490156e+09,'deadline',0,1.79889571227257490156e+09,'desk','test/function',1,0.0,17,14,0,0);
INSERT INTO "spending" VALUES('tenant','acme',1.79889571228234434129e+09,'answered',0,1.79889571228234434129e+09,'desk','test/function',1,0.0,17,14,0,0);
CREATE TABLE surefoot (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "surefoot" VALUES('salt','436f53f6cb17e1a19a6ef52b6631062e');
INSERT INTO "surefoot" VALUES('key','41c7ff465c3af5bc1a5d638fe7c64131f3a5698862cf630c1dff8bfdb7a1d182');
INSERT INTO "surefoot" VALUES('mark','10');
INSERT INTO "surefoot" VALUES('version','3');
CREATE TABLE trials (
        evaluation TEXT NOT NULL, position BIGINT NOT NULL, run_id TEXT PRIMARY KEY, data TEXT NOT NULL, texts TEXT);
CREATE TABLE turns (conversation_id TEXT PRIMARY KEY, run_id TEXT);
CREATE TABLE vault (
            holder TEXT NOT NULL, placeholder TEXT NOT NULL, value TEXT NOT NULL, encrypted BIGINT NOT NULL DEFAULT 0,
            PRIMARY KEY (holder, placeholder));
INSERT INTO "vault" VALUES('run decided','[EMAIL_d6f44c]','lee@example.org',0);
INSERT INTO "vault" VALUES('audit 0-3','0-3 fae5ef1f46d78159b18a8156','lee@example.org',0);
INSERT INTO "vault" VALUES('run approved','[EMAIL_d6f44c]','lee@example.org',0);
INSERT INTO "vault" VALUES('audit 0-7','0-7 fae5ef1f46d78159b18a8156','lee@example.org',0);
INSERT INTO "vault" VALUES('answers answered','0854c504d5','42',0);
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
CREATE INDEX queue_taken ON queue (task_queue) WHERE worker IS NOT NULL;
CREATE INDEX queue_set_aside ON queue (agent) WHERE set_aside = 1;
CREATE INDEX queue_by_conversation ON queue (conversation_id, place) WHERE conversation_id IS NOT NULL;
CREATE INDEX pending_by_signal ON pending (signal) WHERE signal IS NOT NULL;
CREATE INDEX signals_by_age ON signals (sent);
CREATE INDEX pending_doubts ON pending (run_id) WHERE kind = 'unknown_outcome';
CREATE INDEX runs_needing_attention ON runs (started) WHERE attention IS NOT NULL;
CREATE INDEX queue_tried ON queue (agent, tried_by) WHERE tried_by != '';
CREATE INDEX queue_due_by_share ON queue (agent, share, due) WHERE due IS NOT NULL AND task_queue = '';
CREATE INDEX pending_unannounced ON pending (asked) WHERE announced = 0 AND decision IS NULL AND void = 0;
CREATE INDEX notices_due ON notices (due) WHERE due IS NOT NULL;
CREATE INDEX requests_by_fingerprint ON requests (fingerprint, asked);
CREATE INDEX requests_by_caller ON requests (caller, asked);
CREATE INDEX answers_by_run ON answers (run_id);
CREATE INDEX exchanges_by_version ON exchanges (conversation, added);
COMMIT;
