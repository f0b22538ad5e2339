import assert from "node:assert/strict";
import { PNG, STORY, VERSION, bearer, goOn, post, until, url } from "./common.mjs";

const { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses, validateUIMessages } =
  await import(VERSION === "7" ? "ai7" : "ai");
const query = VERSION === "7" ? "?version=7" : "";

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
    const transport = new DefaultChatTransport({ api: `${url}/agents/${agent}/ai-sdk${query}`, headers: bearer(who) });
    const onFinish = ({ finishReason }) => (state.finishReason = finishReason);
    super({ id, state, transport, onFinish, sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses });
  }
}

async function reopen(who, id) {
  const response = await fetch(`${url}/agents/desk/ai-sdk/${encodeURIComponent(id)}/messages`, { headers: bearer(who) });
  return new Chat(who, id, await validateUIMessages({ messages: await response.json() }));
}

const allTexts = (chat) => chat.messages.flatMap((message) => message.parts.flatMap((part) => part.text ?? []));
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
let reopened = await reopen("kim", "stopped");
assert.deepEqual([allTexts(reopened), reopened.lastMessage.metadata.surefoot.status], [allTexts(chat), "cancelled"]);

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

// The chat is opened again, and an edit drops a paid refund and one that waits.
await chat.sendMessage({ text: "Refund once more" });
reopened = await reopen("staff", "main");
await reopened.resumeStream();
assert.deepEqual(allTexts(reopened), allTexts(chat));
await reopened.sendMessage({ text: "B, edited", messageId: reopened.messages[2].id });
assert.match(texts(reopened)[0], /^You said: A \/ \[Not from the user\].* \/ B, edited$/s);
assert.deepEqual(allTexts(await reopen("staff", "main")), allTexts(reopened));

// A file and the page's context, in a chat whose id has slashes. An edit keeps the file, and another drops the edit.
chat = new Chat("kim", "spaces/7/stream");
await chat.sendMessage({ text: "Look", files: [{ type: "file", mediaType: "image/png", url: PNG }] }, { body: { context: "the basket page" } });
await chat.resumeStream();
reopened = await reopen("kim", chat.id);
const [file] = reopened.messages[0].parts;
assert.equal((await fetch(url + file.url, { headers: bearer("kim") })).headers.get("content-type"), "image/png");
for (const text of ["See", "Look", "See"]) {
  await reopened.sendMessage({ text, files: [file], messageId: reopened.messages[0].id });
  assert.deepEqual([reopened.error, allTexts(await reopen("kim", chat.id))], [undefined, [text, `You said: ${text}`]]);
}

chat = new Chat("kim", "cut", [], "brief");
await chat.sendMessage({ text: "Go" });
assert.equal(chat.state.finishReason, "length");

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

// Text that is cut off is taken back, or in version 6 marked, and a replay leaves it out.
chat = new Chat("kim", "retried", [], "flaky");
await chat.sendMessage({ text: "Go" });
const marks = chat.lastMessage.parts.filter((part) => part.type === "text").map((part) => part.providerMetadata?.surefoot.void);
assert.deepEqual([marks, texts(chat).at(-1)], [VERSION === "7" ? [undefined] : [true, undefined], STORY]);
await chat.regenerate();
assert.deepEqual(texts(chat), [STORY]);
