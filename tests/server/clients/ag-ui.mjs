import assert from "node:assert/strict";
import { HttpAgent, buildResumeArray } from "@ag-ui/client";
import { PNG, STORY, bearer, goOn, post, until, url } from "./common.mjs";

let count = 0;
const connect = (who, threadId, agent = "desk") => new HttpAgent({ url: `${url}/agents/${agent}/ag-ui`, headers: bearer(who), threadId });
const texts = (agent) => agent.messages.filter((m) => m.role === "assistant" && m.content).map((m) => m.content);
const answer = (agent, response) => buildResumeArray(agent.pendingInterrupts, { [agent.pendingInterrupts[0].id]: response });
function say(agent, content, parameters, subscriber) {
  agent.addMessage({ id: `m${++count}`, role: "user", content });
  return agent.runAgent(parameters, subscriber);
}

// Stop stops it.
let agent = connect("kim", "stopped"), runId, outcome;
const stopped = say(agent, "slowly", {}, {
  onRunStartedEvent: ({ event }) => void (runId = event.metadata.surefoot.run_id),
  onRunFinishedEvent: ({ event }) => void (outcome = event.outcome),
});
await until(() => texts(agent).length);
await post(`/runs/${runId}/cancel`, "kim");
await stopped;
assert.deepEqual(outcome, { type: "cancelled" });

// A conversation, an approval with other arguments, and a reconnect in the middle of the answer after it.
agent = connect("staff", "main");
await say(agent, "A");
assert.equal((await say(agent, "B")).result, "You said: A / B");
await say(agent, "Refund slowly");
const [asked] = agent.pendingInterrupts, [call] = agent.messages.at(-1).toolCalls;
assert.deepEqual([asked.toolCallId, JSON.parse(call.function.arguments).amount], [call.id, 250]);
const resume = answer(agent, { status: "resolved", payload: { approved: true, editedArgs: { order: "A1", amount: 99 } } });
const cut = agent.runAgent({ runId: "second", resume }).catch(() => {});
await until(() => texts(agent).at(-1).startsWith("One"));
agent.abortRun();
await cut;
assert.notEqual(texts(agent).at(-1), STORY);
const again = agent.runAgent({ runId: "second", resume });
goOn();
await again;
assert.deepEqual(texts(agent), ["You said: A", "You said: A / B", "Let me see.", STORY]);
assert.deepEqual(agent.messages.slice(4).map((m) => m.role), ["user", "assistant", "tool", "assistant"]);
assert.equal(agent.messages[5].toolCalls.length, 1);

// Running again with no new message replays the answer, and starts nothing.
await agent.runAgent();
assert.deepEqual(texts(agent).slice(2), ["Let me see.", STORY]);

// A denial of a sub-agent's call, and a question.
await say(agent, "delegate");
await agent.runAgent({ resume: answer(agent, { status: "cancelled" }) });
assert.match(agent.messages.findLast((m) => m.role === "tool" && m.content.includes("denied")).content, /person denied/);

// The thread is opened again, whole. Then an edit, under a new id, drops a paid refund and one that waits.
await say(agent, "Refund once more");
const reopened = connect("staff", "main");
await reopened.runAgent();
const outline = (each) => each.messages.filter((m) => m.role !== "tool" && m.content).map((m) => [m.id, m.content]);
assert.deepEqual(outline(reopened), outline(agent));
assert.deepEqual(reopened.pendingInterrupts, agent.pendingInterrupts);
agent = connect("staff", "main");
agent.setMessages(reopened.messages.slice(0, 2));
await say(agent, "B, edited");
assert.match(texts(agent)[1], /^You said: A \/ \[Not from the user\].* \/ B, edited$/s);

// A file and the page's context, in a thread whose id has slashes. Then an edit under the same id.
agent = connect("kim", "spaces/7/threads/41");
const image = { type: "image", source: { type: "data", mimeType: "image/png", value: PNG.split(",")[1] } };
await say(agent, [{ type: "text", text: "Look" }, image], { context: [{ description: "Open now", value: "the basket page" }] });
agent = connect("kim", agent.threadId);
await agent.runAgent();
const [sent] = agent.messages;
assert.deepEqual(sent.content.map((part) => part.text ?? part.type), ["Look", "image"]);
agent.setMessages([{ ...sent, content: "See" }]);
await agent.runAgent();
assert.deepEqual(texts(agent), ["You said: See"]);

agent = connect("kim", "question");
await agent.runAgent();
assert.deepEqual(agent.messages, []);
await say(agent, "Ask my size");
assert.equal(agent.pendingInterrupts[0].message, "Which size?");
await agent.runAgent({ resume: answer(agent, { status: "resolved", payload: "small" }) });
assert.deepEqual(texts(agent), ["A small one it is."]);

// A customer goes on chatting while the staff have yet to decide.
await say(agent, "Refund");
await say(agent, "Hello", { resume: answer(agent, { status: "cancelled" }) });
assert.match(texts(agent).at(-1), /Hello$/);

// An error, and a reply that is cut off and asked for again.
let error;
await say(agent, "fail", {}, { onRunErrorEvent: ({ event }) => void (error = event) }).catch(() => {});
assert.deepEqual([error.code, error.message], ["run_failed", "The run failed."]);
agent = connect("kim", "retried", "flaky");
let voided = false;
await say(agent, "Go", {}, { onMessagesSnapshotEvent: () => void (voided = true) });
assert.deepEqual([voided, texts(agent)], [true, [STORY]]);
