import assert from "node:assert/strict";
import { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { STORY, bearer, goOn, post, until, url } from "./common.mjs";

/** What `useChat` wraps, with its state in a plain object. */
class Chat extends AbstractChat {
  constructor(who, id, messages = [], agent = "desk") {
    const state = {
      status: "ready",
      messages,
      snapshot: structuredClone,
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    };
    const transport = new DefaultChatTransport({ api: `${url}/agents/${agent}/ai-sdk`, headers: bearer(who) });
    super({ id, state, transport, sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses });
  }
}

const texts = (chat) => chat.lastMessage.parts.filter((part) => part.type === "text").map((part) => part.text);
const tools = (chat) => chat.lastMessage.parts.filter((part) => part.type.startsWith("tool-"));
const settled = (chat, text) => until(() => chat.error || (chat.status === "ready" && texts(chat).at(-1) === text));
const decide = (chat, approved) => chat.addToolApprovalResponse({ id: tools(chat).at(-1).approval.id, approved });

// Stop stops it. The message's id is the run's.
let chat = new Chat("kim", "stopped");
const stopped = chat.sendMessage({ text: "slowly" });
await until(() => chat.messages.length === 2 && texts(chat).length);
assert.equal((await post(`/runs/${chat.lastMessage.id}/cancel`, "kim")).status, "cancelled");
await stopped;
assert.equal(chat.status, "ready");

// A conversation, a reload while it waits, an approval, and a reload in the middle of the answer.
chat = new Chat("staff", "main");
await chat.sendMessage({ text: "A" });
await chat.sendMessage({ text: "B" });
assert.deepEqual(texts(chat), ["You said: A / B"]);
await chat.sendMessage({ text: "Refund slowly" });
chat = new Chat("staff", "main", chat.messages.slice(0, -1));
await chat.resumeStream();
assert.deepEqual(tools(chat).map((part) => [part.type, part.state, part.input.amount]), [["tool-refund", "approval-requested", 250]]);
await decide(chat, true);
await until(() => chat.error || texts(chat).length === 2);
await chat.stop();
assert.notEqual(texts(chat)[1], STORY);
chat = new Chat("staff", "main", chat.messages);
const resumed = chat.resumeStream();
await until(() => chat.status === "streaming");
goOn();
await resumed;
assert.deepEqual([chat.messages.length, texts(chat)], [6, ["Let me see.", STORY]]);
assert.deepEqual(tools(chat).map((part) => [part.state, part.output]), [["output-available", "Paid from warehouse-7."]]);

// With nothing under way there is nothing to resume, and regenerating pays nothing again.
await chat.resumeStream();
await chat.regenerate();
assert.deepEqual([chat.error, chat.messages.length, texts(chat)], [undefined, 6, ["Let me see.", STORY]]);

// A denial, and an approval of a sub-agent's call.
await chat.sendMessage({ text: "Refund" });
await decide(chat, false);
await settled(chat, "It was turned down.");
assert.deepEqual(tools(chat).map((part) => part.state), ["output-denied"]);
await chat.sendMessage({ text: "delegate" });
await decide(chat, true);
await settled(chat, "That is settled.");
assert.deepEqual(tools(chat).map((part) => [part.type, part.state]), [["tool-clerk", "output-available"], ["tool-refund", "output-available"]]);

// A question, an approval by someone who may not, and an error.
chat = new Chat("kim", "question");
await chat.sendMessage({ text: "Ask my size" });
const item = chat.lastMessage.parts.find((part) => part.type === "data-pending").data;
await post(`/runs/${item.run_id}/pending/${item.id}`, "kim", { verdict: "answer", value: "large" });
await chat.regenerate();
assert.deepEqual(texts(chat), ["A large one it is."]);
await chat.sendMessage({ text: "Refund" });
await decide(chat, true);
await until(() => chat.error);
assert.match(chat.error.message, /forbidden/);
chat = new Chat("kim", "failing");
await chat.sendMessage({ text: "fail" });
assert.equal(chat.error.message, "The run failed.");

// Text that is cut off is marked, and a replay leaves it out.
chat = new Chat("kim", "retried", [], "flaky");
await chat.sendMessage({ text: "Go" });
const marks = chat.lastMessage.parts.filter((part) => part.type === "text").map((part) => part.providerMetadata?.surefoot.void);
assert.deepEqual([marks, texts(chat)[1]], [[true, undefined], STORY]);
await chat.regenerate();
assert.deepEqual(texts(chat), [STORY]);
