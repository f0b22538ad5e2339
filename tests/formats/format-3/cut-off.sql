BEGIN TRANSACTION;
CREATE TABLE answers (
        fingerprint TEXT NOT NULL, run_id TEXT NOT NULL, outsider TEXT, PRIMARY KEY (fingerprint, run_id));
CREATE TABLE audit (
        lane BIGINT NOT NULL, position BIGINT NOT NULL, at BIGINT NOT NULL, kind TEXT NOT NULL, tool TEXT,
        facts TEXT NOT NULL, run_id TEXT, conversation_id TEXT, labels TEXT, details TEXT, erased TEXT,
        link TEXT NOT NULL, PRIMARY KEY (lane, position)) WITHOUT ROWID;
INSERT INTO "audit" VALUES(0,1,1798894262531906,'call','pay','{"agent":"desk","effect":"2","outcome":"in_doubt"}','cancelled',NULL,'{"tenant":"acme"}','{"salt":"ab16785c079099eb","arguments":{"order":3},"reason":null}',NULL,'381a4d5e04df40a48d529373fcafc684');
INSERT INTO "audit" VALUES(0,2,1798894262542899,'call','pay','{"agent":"desk","effect":"2","outcome":"in_doubt"}','decided',NULL,'{"tenant":"acme"}','{"salt":"974041a0cd6f2466","arguments":{"order":4},"reason":null}',NULL,'08254b128f81e94cc2edb166a83d0af6');
INSERT INTO "audit" VALUES(0,3,1798894262543424,'resolved','pay','{"agent":"desk","effect":"2","outcome":"happened","by":{"in_vault":"d874e9b62c2ffa5b33c33603"},"roles":[],"approved_by":[]}','decided',NULL,'{"tenant":"acme"}','{"salt":"3df1347e15b79d2c","arguments":{"order":4},"reason":null,"requested_by":null}',NULL,'46fec024aa4decee22956adbe4aa4f2b');
INSERT INTO "audit" VALUES(0,4,1798894262603428,'call','wait_for_payment','{"agent":"desk","effect":"2","outcome":"done"}','invoice',NULL,'{"tenant":"acme"}','{"salt":"5d675a5d724e5b1c","arguments":{},"reason":null}',NULL,'b6bacd30a16b6ce3efcdaea9ee44fb62');
INSERT INTO "audit" VALUES(0,5,1798894262629698,'call','ask_briefly','{"agent":"desk","effect":"2","outcome":"done"}','deadline',NULL,'{"tenant":"acme"}','{"salt":"d0db454d3a321706","arguments":{},"reason":null}',NULL,'34a86bca3eafe2333a3f1849694bcd48');
INSERT INTO "audit" VALUES(0,6,1798894262651976,'call','ask_size','{"agent":"desk","effect":"2","outcome":"done"}','answered',NULL,'{"tenant":"acme"}','{"salt":"25029b986bbcfd7f","arguments":{},"reason":null}',NULL,'c3d4c66686fd6af7693badbafb24f113');
INSERT INTO "audit" VALUES(0,7,1798894262654905,'approved','write_off','{"agent":"desk","effect":"2","outcome":null,"by":{"in_vault":"d874e9b62c2ffa5b33c33603"},"roles":[],"approved_by":[]}','approved',NULL,'{"tenant":"acme"}','{"salt":"93ae3870db47811d","arguments":{"amount":437},"reason":null,"requested_by":null}',NULL,'cb5eff0a4e4893ec94beaaf8f91bfd4e');
CREATE TABLE audit_lanes (lane BIGINT PRIMARY KEY, length BIGINT NOT NULL, state TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "audit_lanes" VALUES(0,7,'cb5eff0a4e4893ec94beaaf8f91bfd4efb08a18034e5998d66bb23b8c094f7a2');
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
INSERT INTO "counters" VALUES('1baca225159b0a7f321fe51d7e99f9e4','limit','pay','calls for each order','{"order":"9e6c7474df179798dbad26f3"}',NULL,'1','1','','0');
INSERT INTO "counters" VALUES('3358cd65ee8259cec6f1762c12a8d901','limit','pay','calls for each order','{"order":"07fd3e42237d6c0f241c39fe"}',NULL,'1','1','','0');
INSERT INTO "counters" VALUES('33b3f8086371b85059a4375fb46b3441','limit','pay','calls for each order','{"order":"08a74066b8f7248f1813869c"}',NULL,'1','1','','0');
INSERT INTO "counters" VALUES('bdef4ccd0d88f1900c5ce6111593d317','limit','pay','calls for each order','{"order":"fd0212a94cdc6f1bcd0f8284"}',NULL,'1','1','','0');
INSERT INTO "counters" VALUES('b2daae8de20370abf7efe2f50b21f9f4','limit','pay','calls for each order','{"order":"262077b0fdfeb709d1f140a8"}',NULL,'1','1','','0');
CREATE TABLE entries (
            run_id TEXT NOT NULL, epoch BIGINT NOT NULL, seq BIGINT NOT NULL, data TEXT NOT NULL,
            PRIMARY KEY (run_id, epoch, seq));
INSERT INTO "entries" VALUES('cancelled',1,2,'{"type":"content","id":"e38d1f6eb7087e36","origin":"user","body":{"role":"user","content":"cancelled"}}
{"type":"input","add":["e38d1f6eb7087e36"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"9e2e87fa6b9624d573dede17"}');
INSERT INTO "entries" VALUES('cancelled',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","e38d1f6eb7087e36"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798894253.6614327,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('cancelled',1,8,'{"type":"content","id":"13fc00e889bf9465","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_398c53380","type":"function","function":{"name":"pay","arguments":"{\"order\":3}"}}]}}
{"type":"finished","result":{"message":"13fc00e889bf9465","finish":"tool_calls","usage":[17,16,0,0,false]},"address":"1","at":1798894253.6618965,"spend":[0,0,17,16,0]}
{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":3}},"agent":"desk","side_effect":true,"key":"2c9476576df7cbcc5557713f235a6d1d","address":"2","at":1798894253.6631498}');
INSERT INTO "entries" VALUES('decided',1,2,'{"type":"content","id":"76dfa56f036961c2","origin":"user","body":{"role":"user","content":"decided"}}
{"type":"input","add":["76dfa56f036961c2"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"887985f41aad4f4c100c1a3e"}');
INSERT INTO "entries" VALUES('decided',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","76dfa56f036961c2"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798894254.8976743,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('decided',1,8,'{"type":"content","id":"0ec1919700e4c8c0","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_e91edee90","type":"function","function":{"name":"pay","arguments":"{\"order\":4}"}}]}}
{"type":"finished","result":{"message":"0ec1919700e4c8c0","finish":"tool_calls","usage":[16,16,0,0,false]},"address":"1","at":1798894254.8981678,"spend":[0,0,16,16,0]}
{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":4}},"agent":"desk","side_effect":true,"key":"1f4311eb22963173e0c072101f78c6f0","address":"2","at":1798894254.899357}');
INSERT INTO "entries" VALUES('pay',1,2,'{"type":"content","id":"209f727994a5edd3","origin":"user","body":{"role":"user","content":"pay"}}
{"type":"input","add":["209f727994a5edd3"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"484d449eac9188f58c3b2c27"}');
INSERT INTO "entries" VALUES('pay',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","209f727994a5edd3"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798894256.3536174,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('pay',1,8,'{"type":"content","id":"f812dd4eec165624","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_73fdc4f20","type":"function","function":{"name":"pay","arguments":"{\"order\":1}"}}]}}
{"type":"finished","result":{"message":"f812dd4eec165624","finish":"tool_calls","usage":[15,16,0,0,false]},"address":"1","at":1798894256.3541532,"spend":[0,0,15,16,0]}
{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":1}},"agent":"desk","side_effect":true,"key":"9d5be5eb811e6ec05c67f0042abbb2e6","address":"2","at":1798894256.3552966}');
INSERT INTO "entries" VALUES('transfer',1,2,'{"type":"content","id":"fd2a92a89b053dc9","origin":"user","body":{"role":"user","content":"transfer"}}
{"type":"input","add":["fd2a92a89b053dc9"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"be8a240b1f5dc8e29dad2f02"}');
INSERT INTO "entries" VALUES('transfer',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","fd2a92a89b053dc9"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798894257.765624,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('transfer',1,8,'{"type":"content","id":"e3c9d2327e91d305","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_fbd64a240","type":"function","function":{"name":"transfer","arguments":"{}"}}]}}
{"type":"finished","result":{"message":"e3c9d2327e91d305","finish":"tool_calls","usage":[17,14,0,0,false]},"address":"1","at":1798894257.7660425,"spend":[0,0,17,14,0]}
{"type":"started","kind":"call","name":"transfer","request":{"arguments":{}},"agent":"desk","side_effect":true,"key":"eb098c8b7180720dfb3f7ec877853177","key_lasts":82800.0,"address":"2","at":1798894257.7666402}');
INSERT INTO "entries" VALUES('delegate',1,2,'{"type":"content","id":"dc763425b4fe316b","origin":"user","body":{"role":"user","content":"delegate"}}
{"type":"input","add":["dc763425b4fe316b"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"71e36dd21aa12caeb3bdc087"}');
INSERT INTO "entries" VALUES('delegate',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","dc763425b4fe316b"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798894259.1242023,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('delegate',1,8,'{"type":"content","id":"7c5c5228dadfbe9e","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_116167910","type":"function","function":{"name":"clerk","arguments":"{\"task\":\"order 5\"}"}}]}}
{"type":"finished","result":{"message":"7c5c5228dadfbe9e","finish":"tool_calls","usage":[17,18,0,0,false]},"address":"1","at":1798894259.12465,"spend":[0,0,17,18,0]}
{"type":"started","kind":"call","name":"clerk","request":{"arguments":{"task":"order 5"}},"agent":"desk","side_effect":false,"key":"36747aef43234a5beb51e26d141bc666","delegates":true,"address":"2","at":1798894259.1255088}');
INSERT INTO "entries" VALUES('delegate',1,12,'{"type":"scope","address":"2/@clerk","kind":"agent","task_key":"ed0fc9d50f6558c79e429f26"}
{"type":"content","id":"555e6e02bbf87ffe","origin":"model","body":{"role":"user","content":"order 5"}}
{"type":"content","id":"828bd6840d3fcaae","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","555e6e02bbf87ffe"],"tools":"828bd6840d3fcaae"},"again":false,"agent":"clerk","scope":"clerk","address":"2/@clerk/1","at":1798894259.127208,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('delegate',1,15,'{"type":"content","id":"e2756001c29f928a","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_67e481e00","type":"function","function":{"name":"pay","arguments":"{\"order\":5}"}}]}}
{"type":"finished","result":{"message":"e2756001c29f928a","finish":"tool_calls","usage":[16,16,0,0,false]},"address":"2/@clerk/1","at":1798894259.1275027,"spend":[0,0,16,16,0]}
{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":5}},"agent":"clerk","scope":"clerk","side_effect":true,"key":"a2187a16cc5e9780bc5b15239572f545","address":"2/@clerk/2","at":1798894259.127889}');
INSERT INTO "entries" VALUES('step',1,1,'{"type":"input","entry":"March","entry_is_json":true,"kind":"skill","task_key":"f6ac7aa4f13c1c8b60196b7e"}');
INSERT INTO "entries" VALUES('step',1,3,'{"type":"step","address":"@send","number":1,"status":"started"}
{"type":"started","kind":"call","name":"send","request":{"arguments":{"entry":"March","prev":null}},"agent":"payroll","scope":"send","side_effect":true,"key":"6d7be852cb6128996d0387b4aa6137a3","address":"@send/1","at":1798894260.662949}');
INSERT INTO "entries" VALUES('submitted',1,1,'{"type":"input","kind":"submitted","submission":"552732a3e3dfbf4d17e41b70","submitted_to":["",30.0]}');
INSERT INTO "entries" VALUES('submitted',2,2,'{"type":"content","id":"cab5e47122f09626","origin":"user","body":{"role":"user","content":"submitted"}}
{"type":"input","kind":"agent","submission":"552732a3e3dfbf4d17e41b70","submitted_to":["",30.0],"add":["cab5e47122f09626"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"own_history":true,"task_key":"ad1de5bf4bd493ac02883bbb"}');
INSERT INTO "entries" VALUES('submitted',2,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","cab5e47122f09626"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798894262.44024,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('submitted',2,8,'{"type":"content","id":"d7dcc9610283083f","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_840435430","type":"function","function":{"name":"pay","arguments":"{\"order\":2}"}}]}}
{"type":"finished","result":{"message":"d7dcc9610283083f","finish":"tool_calls","usage":[17,16,0,0,false]},"address":"1","at":1798894262.4408824,"spend":[0,0,17,16,0]}
{"type":"started","kind":"call","name":"pay","request":{"arguments":{"order":2}},"agent":"desk","side_effect":true,"key":"4295feda37490bed2f51f34180127f71","address":"2","at":1798894262.453783}');
INSERT INTO "entries" VALUES('approved',1,2,'{"type":"content","id":"864b8e24bc1016ba","origin":"user","body":{"role":"user","content":"approved"}}
{"type":"input","add":["864b8e24bc1016ba"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"c8d5ffe80779d084efda7b28"}');
INSERT INTO "entries" VALUES('approved',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","864b8e24bc1016ba"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798894262.5660515,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('approved',1,7,'{"type":"content","id":"881acc42b3336e2c","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_8285996b0","type":"function","function":{"name":"write_off","arguments":"{\"amount\":900}"}}]}}
{"type":"finished","result":{"message":"881acc42b3336e2c","finish":"tool_calls","usage":[17,17,0,0,false]},"address":"1","at":1798894262.5664504,"spend":[0,0,17,17,0]}');
INSERT INTO "entries" VALUES('approved',1,9,'{"type":"content","id":"af08ee494249210d","origin":"code","body":{"role":"tool","tool_call_id":"call_8285996b0","content":"No result. The run stopped, or is waiting for a person, before this call finished: it may not have run.","is_error":true}}
{"type":"end","status":"paused","waiting":["3ff20f89f4"]}');
INSERT INTO "entries" VALUES('invoice',1,2,'{"type":"content","id":"9d663a8418d3af6f","origin":"user","body":{"role":"user","content":"invoice"}}
{"type":"input","add":["9d663a8418d3af6f"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"6e029f2bdb2d6c3d762ef175"}');
INSERT INTO "entries" VALUES('invoice',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","9d663a8418d3af6f"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798894262.5845191,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('invoice',1,8,'{"type":"content","id":"7b9f66c97a7c8851","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_a43f8afe0","type":"function","function":{"name":"wait_for_payment","arguments":"{}"}}]}}
{"type":"finished","result":{"message":"7b9f66c97a7c8851","finish":"tool_calls","usage":[16,14,0,0,false]},"address":"1","at":1798894262.5889146,"spend":[0,0,16,14,0]}
{"type":"started","kind":"call","name":"wait_for_payment","request":{"arguments":{}},"agent":"desk","side_effect":true,"key":"068c64441a66108fdcd8089863582815","address":"2","at":1798894262.5891058}');
INSERT INTO "entries" VALUES('invoice',1,9,'{"type":"returned","returned":{"text":"","failed":false,"wait":{"prompt":null,"key":"invoice-7","signal":"47217cbb779c91d14aa9bc6e","schema":{},"type":":","timeout":86400.0,"until":1798980662.6029577}},"address":"2","at":1798894262.6029644}');
INSERT INTO "entries" VALUES('invoice',1,11,'{"type":"content","id":"4fb797d7b5b13fb6","origin":"code","body":{"role":"tool","tool_call_id":"call_a43f8afe0","content":"No result. The run stopped, or is waiting for a person, before this call finished: it may not have run.","is_error":true}}
{"type":"end","status":"paused","waiting":["0854c504d5"]}');
INSERT INTO "entries" VALUES('deadline',1,2,'{"type":"content","id":"7914bdbf57eb7439","origin":"user","body":{"role":"user","content":"deadline"}}
{"type":"input","add":["7914bdbf57eb7439"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"1a2310b58528f332330db7f9"}');
INSERT INTO "entries" VALUES('deadline',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","7914bdbf57eb7439"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798894262.6124012,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('deadline',1,8,'{"type":"content","id":"6b3ec68ba94bbee4","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_459520110","type":"function","function":{"name":"ask_briefly","arguments":"{}"}}]}}
{"type":"finished","result":{"message":"6b3ec68ba94bbee4","finish":"tool_calls","usage":[17,14,0,0,false]},"address":"1","at":1798894262.6127565,"spend":[0,0,17,14,0]}
{"type":"started","kind":"call","name":"ask_briefly","request":{"arguments":{}},"agent":"desk","side_effect":true,"key":"7712a18eeef1a34734a0c58981b30901","address":"2","at":1798894262.6169553}');
INSERT INTO "entries" VALUES('deadline',1,9,'{"type":"returned","returned":{"text":"","failed":false,"wait":{"prompt":"Still there?","key":null,"signal":null,"schema":{},"type":":","timeout":5.0,"until":1798894267.6289687}},"address":"2","at":1798894262.6289759}');
INSERT INTO "entries" VALUES('deadline',1,11,'{"type":"content","id":"039a560edcc3d039","origin":"code","body":{"role":"tool","tool_call_id":"call_459520110","content":"No result. The run stopped, or is waiting for a person, before this call finished: it may not have run.","is_error":true}}
{"type":"end","status":"paused","waiting":["0854c504d5"]}');
INSERT INTO "entries" VALUES('answered',1,2,'{"type":"content","id":"d80c3e6011f88ef1","origin":"user","body":{"role":"user","content":"answered"}}
{"type":"input","add":["d80c3e6011f88ef1"],"history":0,"conversation_id":null,"memory":false,"settings":null,"deps":false,"typed":false,"kind":"agent","task_key":"363642218c9f766a88804e5a"}');
INSERT INTO "entries" VALUES('answered',1,5,'{"type":"content","id":"070dafe5eac1e7e8","origin":"instructions","body":{"role":"system","content":"You are a helpful assistant."}}
{"type":"content","id":"2179f23cea4866a0","origin":null,"body":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"transfer","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"write_off","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}},{"name":"wait_for_payment","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_briefly","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"ask_size","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},{"name":"clerk","description":"Give a task to the agent clerk, and get its answer.","parameters":{"additionalProperties":false,"properties":{"task":{"type":"string"}},"required":["task"],"type":"object"}},{"name":"decompose","description":"Split a task into steps. Only for large tasks.","parameters":{"type":"object","properties":{"dag":{"type":"array","items":{"type":"object","properties":{"id":{"type":"string"},"description":{"type":"string"},"depends_on":{"type":"array","items":{"type":"string"}}}}},"reason":{"type":"string"}}}}]}
{"type":"started","kind":"ask","name":"test/function","request":{"add":["070dafe5eac1e7e8","d80c3e6011f88ef1"],"tools":"2179f23cea4866a0"},"again":false,"agent":"desk","address":"1","at":1798894262.6420913,"spend":[0,0,0,0,1]}');
INSERT INTO "entries" VALUES('answered',1,8,'{"type":"content","id":"784e6f48e1f79a65","origin":"model","body":{"role":"assistant","content":null,"tool_calls":[{"id":"call_8a5b95050","type":"function","function":{"name":"ask_size","arguments":"{}"}}]}}
{"type":"finished","result":{"message":"784e6f48e1f79a65","finish":"tool_calls","usage":[17,14,0,0,false]},"address":"1","at":1798894262.642477,"spend":[0,0,17,14,0]}
{"type":"started","kind":"call","name":"ask_size","request":{"arguments":{}},"agent":"desk","side_effect":true,"key":"f7c3a49c808f5c95b78ab6198c1db4e2","address":"2","at":1798894262.6426272}');
INSERT INTO "entries" VALUES('answered',1,9,'{"type":"returned","returned":{"text":"","failed":false,"wait":{"prompt":"Which size?","key":null,"signal":null,"schema":{"type":"integer"},"type":"builtins:int","timeout":null,"until":null}},"address":"2","at":1798894262.6496522}');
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
INSERT INTO "labels" VALUES('cancelled','tenant','acme',1.79889425364726257324e+09);
INSERT INTO "labels" VALUES('decided','tenant','acme',1.79889425488059973715e+09);
INSERT INTO "labels" VALUES('pay','tenant','acme',1.79889425631932711605e+09);
INSERT INTO "labels" VALUES('transfer','tenant','acme',1.79889425775810289382e+09);
INSERT INTO "labels" VALUES('delegate','tenant','acme',1.79889425911611342432e+09);
INSERT INTO "labels" VALUES('submitted','tenant','acme',1.79889426243035817146e+09);
INSERT INTO "labels" VALUES('approved','tenant','acme',1.79889426256031942363e+09);
INSERT INTO "labels" VALUES('invoice','tenant','acme',1.79889426258335638044e+09);
INSERT INTO "labels" VALUES('deadline','tenant','acme',1.79889426261133098601e+09);
INSERT INTO "labels" VALUES('answered','tenant','acme',1.79889426263272190096e+09);
CREATE TABLE limit_versions (id TEXT PRIMARY KEY, data TEXT NOT NULL);
INSERT INTO "limit_versions" VALUES('f32cf6e87a552520','{"tool":"pay","agent":"desk","parameters":["order"],"shapes":[{"name":null,"of":null,"per":["order"],"period":null}],"declared":[],"starting_anew":[]}');
INSERT INTO "limit_versions" VALUES('02d067312947e487','{"tool":"pay","agent":"clerk","parameters":["order"],"shapes":[{"name":null,"of":null,"per":["order"],"period":null}],"declared":[],"starting_anew":[]}');
CREATE TABLE notices (
        run_id TEXT NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL, due DOUBLE PRECISION, tries BIGINT NOT NULL,
        PRIMARY KEY (run_id, kind, subject));
CREATE TABLE pending (
            run_id TEXT NOT NULL, id TEXT NOT NULL, asked DOUBLE PRECISION NOT NULL, item TEXT NOT NULL,
            decision TEXT, expires DOUBLE PRECISION, kind TEXT NOT NULL DEFAULT 'unknown_outcome', void BIGINT NOT NULL DEFAULT 0, signal TEXT, tally TEXT, announced BIGINT NOT NULL DEFAULT 0, PRIMARY KEY (run_id, id));
INSERT INTO "pending" VALUES('cancelled','8c8ae2c321',1.79889425366314983367e+09,'{"tool":"pay","arguments":{"order":3},"address":"2","key":"d7c3dbf7bf999a5d","exact":true,"idempotency_key":"2c9476576df7cbcc5557713f235a6d1d"}',NULL,NULL,'unknown_outcome',0,NULL,NULL,0);
INSERT INTO "pending" VALUES('decided','8d160832b1',1.79889425489935708048e+09,'{"tool":"pay","arguments":{"order":4},"address":"2","key":"c9e8a926d688717e","exact":true,"idempotency_key":"1f4311eb22963173e0c072101f78c6f0"}','{"verdict":"resolved","result":"It went through.","by":"[EMAIL_11526a]","at":"2027-01-02T12:51:02+00:00"}',NULL,'unknown_outcome',0,NULL,NULL,0);
INSERT INTO "pending" VALUES('approved','3ff20f89f4',1.79889426256663465496e+09,'{"tool":"write_off","arguments":{"amount":900},"address":"2","key":"04498962443afee1","exact":true,"requested":{"amount":900},"call_id":"call_8285996b0","values":{"amount":900},"defaults":{}}','{"verdict":"approved","by":"[EMAIL_11526a]","at":"2027-01-02T12:51:02+00:00","arguments":{"amount":437}}',NULL,'approval',0,NULL,'{"signatures":[{"by":"[EMAIL_11526a]","person":"ebc80a0d85941271eb58cc4a","roles":[],"at":"2027-01-02T12:51:02+00:00","token":"e5d6a854584c879d","totals":{}}],"edited":{"amount":437},"edits":1}',0);
INSERT INTO "pending" VALUES('invoice','0854c504d5',1.79889426260303354268e+09,'{"tool":"wait_for_payment","arguments":{},"address":"2","key":"3212d6d8cb728743","exact":true,"call_id":"call_a43f8afe0","wait_key":"invoice-7","schema":{}}',NULL,1.79898066260295772553e+09,'input',0,'47217cbb779c91d14aa9bc6e',NULL,0);
INSERT INTO "pending" VALUES('deadline','0854c504d5',1.79889426262904381752e+09,'{"tool":"ask_briefly","arguments":{},"address":"2","key":"b28bf062e3139443","exact":true,"call_id":"call_459520110","prompt":"Still there?","schema":{}}',NULL,1.79889426762896871567e+09,'input',0,NULL,NULL,0);
INSERT INTO "pending" VALUES('answered','0854c504d5',1.79889426264970684046e+09,'{"tool":"ask_size","arguments":{},"address":"2","key":"2cdc788346fd89a0","exact":true,"call_id":"call_8a5b95050","prompt":"Which size?","schema":{"type":"integer"}}','{"verdict":"answered","by":"lee","at":"2027-01-02T12:51:02+00:00","value_key":"fc5dd9183526c4f0f0a84951"}',NULL,'input',0,NULL,NULL,0);
CREATE TABLE queue (
        run_id TEXT PRIMARY KEY, agent TEXT NOT NULL, task_queue TEXT NOT NULL, lease DOUBLE PRECISION NOT NULL,
        conversation_id TEXT, place BIGINT NOT NULL, in_line BIGINT NOT NULL, due DOUBLE PRECISION,
        version BIGINT NOT NULL, worker TEXT, taken DOUBLE PRECISION NOT NULL, crashes BIGINT NOT NULL,
        progress BIGINT NOT NULL, outage DOUBLE PRECISION, not_before DOUBLE PRECISION NOT NULL, stop TEXT,
        set_aside BIGINT NOT NULL, tried_by TEXT NOT NULL DEFAULT '', share TEXT NOT NULL DEFAULT '');
INSERT INTO "queue" VALUES('submitted','desk','',30.0,NULL,0,0,NULL,1,'elsewhere| 1 214d04d3ec67/fdef0e154c23',1.79889426243572950366e+09,0,0,NULL,0.0,NULL,0,'','');
CREATE TABLE renamed_tools (name TEXT PRIMARY KEY, first_name TEXT NOT NULL);
CREATE TABLE requests (
        run_id TEXT PRIMARY KEY, caller TEXT NOT NULL, fingerprint TEXT NOT NULL, asked DOUBLE PRECISION NOT NULL,
        handler TEXT NOT NULL, answered BIGINT NOT NULL);
CREATE TABLE reservations (
        counter TEXT NOT NULL, run_id TEXT NOT NULL, effect TEXT NOT NULL, owner TEXT NOT NULL, amount TEXT NOT NULL,
        PRIMARY KEY (counter, run_id, effect)) WITHOUT ROWID;
INSERT INTO "reservations" VALUES('1baca225159b0a7f321fe51d7e99f9e4','cancelled','2','elsewhere| 1 665c21070df8/fdef0e1548da','1');
INSERT INTO "reservations" VALUES('3358cd65ee8259cec6f1762c12a8d901','decided','2','elsewhere| 1 cd53ce7d2b21/fdef0e154968','1');
INSERT INTO "reservations" VALUES('33b3f8086371b85059a4375fb46b3441','pay','2','elsewhere| 1 e5583a3a4b66/fdef0e1549e3','1');
INSERT INTO "reservations" VALUES('b2daae8de20370abf7efe2f50b21f9f4','submitted','2','elsewhere| 1 7b251cd6e02f/fdef0e154c23','1');
INSERT INTO "reservations" VALUES('bdef4ccd0d88f1900c5ce6111593d317','delegate','2/@clerk/2','elsewhere| 1 fd795e6b8953/fdef0e154b01','1');
CREATE TABLE runs (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, task TEXT NOT NULL, status TEXT NOT NULL,
            epoch BIGINT NOT NULL, owner TEXT NOT NULL, claimed DOUBLE PRECISION NOT NULL,
            started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
            cost DOUBLE PRECISION NOT NULL, max_cost DOUBLE PRECISION, labels TEXT, conversation_id TEXT, problem TEXT, search_text TEXT, forked_conversation TEXT, trial TEXT, summed DOUBLE PRECISION NOT NULL DEFAULT 0, requested_by TEXT, attention TEXT);
INSERT INTO "runs" VALUES('cancelled','desk','cancelled','cancelled',2,'elsewhere| 1 665c21070df8/fdef0e1548da',1.79889425364726257324e+09,1.79889425364726257324e+09,1.79889426253091549868e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('decided','desk','decided','running',1,'elsewhere| 1 cd53ce7d2b21/fdef0e154968',1.79889425488059973715e+09,1.79889425488059973715e+09,1.7988942548838610649e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('pay','desk','pay','running',1,'elsewhere| 1 e5583a3a4b66/fdef0e1549e3',1.79889425631932711605e+09,1.79889425631932711605e+09,1.79889425632485890384e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('transfer','desk','transfer','running',1,'elsewhere| 1 9c29f7fff076/fdef0e154a76',1.79889425775810289382e+09,1.79889425775810289382e+09,1.79889425775941395758e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('delegate','desk','delegate','running',1,'elsewhere| 1 fd795e6b8953/fdef0e154b01',1.79889425911611342432e+09,1.79889425911611342432e+09,1.79889425911832714077e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('step','payroll','March','running',1,'elsewhere| 1 b0d257407e6f/fdef0e154b8a',1.79889426065523219113e+09,1.79889426065523219113e+09,1.79889426065692663195e+09,0.0,5.0,NULL,NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('submitted','desk','submitted','running',2,'elsewhere| 1 7b251cd6e02f/fdef0e154c23',1.79889426243572950366e+09,1.79889426243035817146e+09,1.79889426244026803965e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL);
INSERT INTO "runs" VALUES('approved','desk','approved','paused',1,'elsewhere| 1 3f712334b150/fdef0e154827',1.79889426256031942363e+09,1.79889426256031942363e+09,1.79889426256797623632e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,1.79889426256031942363e+09,NULL,NULL);
INSERT INTO "runs" VALUES('invoice','desk','invoice','paused',1,'elsewhere| 1 165f04a203a7/fdef0e154827',1.79889426258335638044e+09,1.79889426258335638044e+09,1.79889426260397052763e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,1.79889426258335638044e+09,NULL,NULL);
INSERT INTO "runs" VALUES('deadline','desk','deadline','paused',1,'elsewhere| 1 491072590a76/fdef0e154827',1.79889426261133098601e+09,1.79889426261133098601e+09,1.79889426262935614581e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,1.79889426261133098601e+09,NULL,NULL);
INSERT INTO "runs" VALUES('answered','desk','answered','paused',1,'elsewhere| 1 9024b83bbf39/fdef0e154827',1.79889426263272190096e+09,1.79889426263272190096e+09,1.79889426264990639689e+09,0.0,5.0,'{"tenant":"acme"}',NULL,NULL,NULL,NULL,NULL,1.79889426263272190096e+09,NULL,NULL);
CREATE TABLE signals (
        key TEXT NOT NULL, id TEXT NOT NULL, sent DOUBLE PRECISION NOT NULL, delivered BIGINT NOT NULL, value_key TEXT NOT NULL DEFAULT '', labels TEXT NOT NULL DEFAULT '',
        PRIMARY KEY (key, id));
CREATE TABLE spending (
            label TEXT NOT NULL, value TEXT NOT NULL, first_call DOUBLE PRECISION NOT NULL, run_id TEXT NOT NULL,
            part BIGINT NOT NULL, last_call DOUBLE PRECISION NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
            calls BIGINT NOT NULL, cost DOUBLE PRECISION NOT NULL, input_tokens BIGINT NOT NULL,
            output_tokens BIGINT NOT NULL, estimates BIGINT NOT NULL, cached_tokens BIGINT NOT NULL DEFAULT 0,
            PRIMARY KEY (label, value, first_call, run_id, part)) WITHOUT ROWID;
INSERT INTO "spending" VALUES('','',1.79889426256605148308e+09,'approved',0,1.79889426256605148308e+09,'desk','test/function',1,0.0,17,17,0,0);
INSERT INTO "spending" VALUES('','',1.79889426258451914789e+09,'invoice',0,1.79889426258451914789e+09,'desk','test/function',1,0.0,16,14,0,0);
INSERT INTO "spending" VALUES('','',1.79889426261240124695e+09,'deadline',0,1.79889426261240124695e+09,'desk','test/function',1,0.0,17,14,0,0);
INSERT INTO "spending" VALUES('','',1.79889426264209127421e+09,'answered',0,1.79889426264209127421e+09,'desk','test/function',1,0.0,17,14,0,0);
INSERT INTO "spending" VALUES('tenant','acme',1.79889426256605148308e+09,'approved',0,1.79889426256605148308e+09,'desk','test/function',1,0.0,17,17,0,0);
INSERT INTO "spending" VALUES('tenant','acme',1.79889426258451914789e+09,'invoice',0,1.79889426258451914789e+09,'desk','test/function',1,0.0,16,14,0,0);
INSERT INTO "spending" VALUES('tenant','acme',1.79889426261240124695e+09,'deadline',0,1.79889426261240124695e+09,'desk','test/function',1,0.0,17,14,0,0);
INSERT INTO "spending" VALUES('tenant','acme',1.79889426264209127421e+09,'answered',0,1.79889426264209127421e+09,'desk','test/function',1,0.0,17,14,0,0);
CREATE TABLE surefoot (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "surefoot" VALUES('salt','7a666eea096d777e0bffbffb8b0cced6');
INSERT INTO "surefoot" VALUES('key','b5350e229c1cd0ed4013a493bd9a4647773e7294af619805a77d0b48a34fe61a');
INSERT INTO "surefoot" VALUES('mark','10');
INSERT INTO "surefoot" VALUES('version','3');
CREATE TABLE trials (
        evaluation TEXT NOT NULL, position BIGINT NOT NULL, run_id TEXT PRIMARY KEY, data TEXT NOT NULL, texts TEXT);
CREATE TABLE turns (conversation_id TEXT PRIMARY KEY, run_id TEXT);
CREATE TABLE vault (
            holder TEXT NOT NULL, placeholder TEXT NOT NULL, value TEXT NOT NULL, encrypted BIGINT NOT NULL DEFAULT 0,
            PRIMARY KEY (holder, placeholder));
INSERT INTO "vault" VALUES('run decided','[EMAIL_11526a]','lee@example.org',0);
INSERT INTO "vault" VALUES('audit 0-3','0-3 d874e9b62c2ffa5b33c33603','lee@example.org',0);
INSERT INTO "vault" VALUES('run approved','[EMAIL_11526a]','lee@example.org',0);
INSERT INTO "vault" VALUES('audit 0-7','0-7 d874e9b62c2ffa5b33c33603','lee@example.org',0);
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
