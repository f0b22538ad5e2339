// The chat page. It uses only the server's documented routes, by relative paths, so it works wherever it is mounted.
import { card, element, parse } from "./cards.js";

const $ = (id) => document.getElementById(id);
const sleep = (seconds) => new Promise((wake) => setTimeout(wake, seconds * 1000));
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-"); // randomUUID is missing without HTTPS.
const main = document.querySelector("main");
const scrollToEnd = () => (main.scrollTop = main.scrollHeight);
const segment = encodeURIComponent;

const place = new URLSearchParams(location.hash.slice(1));
const open = new Map(); // This conversation's runs that have not ended: the Answer of each, by its id.
let unsent = null; // A message whose request failed keeps its run id, so sending it again cannot start two runs.

class Refusal extends Error {
  constructor({ message, status }) {
    super(message);
    this.status = status;
  }
}

async function request(path, body, headers = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    headers: { "Content-Type": "application/json", ...headers, ...(token && { Authorization: `Bearer ${token}` }) },
    ...(body && { method: "POST", body: JSON.stringify(body) }),
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => null);
  throw new Refusal(said?.error ?? { message: `The server answered ${response.status}.`, status: response.status });
}

const json = async (path, body) => parse(await (await request(path, body)).text());
const isLasting = (error) => error instanceof Refusal && error.status < 500;

function complain(error) {
  $("problem").textContent = error instanceof Refusal ? error.message : "The server cannot be reached.";
  if (error.status === 401) askForToken(); // One can expire, and `surefoot serve` makes a new one at each start.
}

function askForToken() {
  $("sign-in").hidden = false;
  $("token").focus();
}

async function* eventsOf(runId, after) {
  const response = await request(`runs/${segment(runId)}/events`, null, { "Last-Event-ID": after });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  $("problem").textContent = "";
  for (let rest = "", read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield parse(line.slice(6));
  }
}

/** Make a change, and stay at the end of the conversation unless the reader has scrolled up. */
function keepingUp(change) {
  const atEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 60;
  change();
  if (atEnd) scrollToEnd();
}

const bubble = (role, text) => element("p", { className: role, dir: "auto" }, text);

/** One run's answer, as it comes. */
class Answer {
  node = element("div", { className: "answer", ariaBusy: "true" });
  cards = element("div", { className: "cards" });
  writing = null;
  calls = new Map();
  wake = () => {}; // Ends `wait` at once.

  show(event) {
    if (event.type === "text") {
      this.writing ??= this.node.appendChild(bubble("assistant", ""));
      this.writing.append(event.text);
    } else if (event.type === "retry" || event.type === "model_call") {
      if (event.type === "retry") this.writing?.remove();
      this.writing = null;
    } else if (event.type === "tool_call" || event.type === "tool_return") {
      const key = `${event.scope} ${event.call_id}`;
      const line = this.calls.get(key) ?? this.node.appendChild(element("p", { className: "tool" }));
      line.textContent = event.type === "tool_call" ? event.tool : `${event.tool} · ${event.failed ? "failed" : "done"}`;
      event.type === "tool_call" ? this.calls.set(key, line) : this.calls.delete(key);
    } else if (event.type === "result") {
      const last = this.node.lastElementChild;
      const text = typeof event.output === "string" ? event.output : JSON.stringify(event.output, null, 2);
      if (last?.className === "assistant") last.textContent = text;
      else if (text) this.node.append(bubble("assistant", text));
    } else if (event.type === "error") {
      const stopped = event.error.type === "cancelled";
      this.node.append(element("p", { className: stopped ? "note" : "problem" }, stopped ? "Stopped." : event.error.message));
    }
  }

  /** Show what the run waits for, until that changes. Browsers allow few connections, so none is held meanwhile. */
  async wait(runId, pending) {
    const decided = Promise.withResolvers();
    const decide = (item) => async (body) => {
      await postDecision(item, body);
      $("task").focus();
      decided.resolve();
    };
    this.cards.replaceChildren(...pending.map((item) => card(item, decide(item))));
    this.node.ariaBusy = "false";
    keepingUp(() => this.node.append(this.cards));
    this.wake = decided.resolve;
    const ids = (items) => items.map((item) => item.id).join();
    for (let changed = false; !changed; ) {
      changed = await Promise.race([decided.promise.then(() => true), sleep(2)]);
      const run = changed ? null : await json(`runs/${segment(runId)}`).catch((error) => isLasting(error) && { status: "gone" });
      changed ||= run && (run.status !== "paused" || ids(run.pending) !== ids(pending));
    }
    this.cards.remove();
    this.node.ariaBusy = "true";
  }
}

const postDecision = (item, body) => request(`runs/${segment(item.run_id)}/pending/${segment(item.id)}`, body);

async function follow(runId, answer) {
  open.set(runId, answer);
  $("stop").hidden = false;
  for (let after = "", ended = false; !ended; ) {
    try {
      let last;
      for await (last of eventsOf(runId, after)) {
        if (last.error?.type === "unavailable") throw new Refusal(last.error);
        after = last.id ?? after;
        keepingUp(() => answer.show(last));
      }
      ended = last?.type === "result" || last?.type === "error";
      if (last?.type === "paused") await answer.wait(runId, last.pending);
      else if (!ended) await sleep(1);
    } catch (error) {
      ended = isLasting(error);
      if (ended) complain(error);
      else $("problem").textContent = "The connection is lost. Trying again…";
      await sleep(ended ? 0 : 1);
    }
  }
  answer.node.ariaBusy = "false";
  open.delete(runId);
  if (document.activeElement === $("stop") && !open.size) $("task").focus();
  $("stop").hidden = !open.size;
}

function addTurn(task) {
  const [asked, answer] = [bubble("user", task), new Answer()];
  $("log").append(asked, answer.node);
  scrollToEnd();
  return [asked, answer];
}

async function send(event) {
  event.preventDefault();
  const task = $("task").value.trim();
  $("task").focus();
  if (!task) return;
  $("task").value = $("problem").textContent = "";
  const body = unsent?.task === task ? unsent : { task, conversation_id: place.get("chat"), run_id: newId() };
  const [asked, answer] = addTurn(task);
  try {
    const accepted = await json(`agents/${segment(place.get("agent"))}/runs`, body);
    unsent = null;
    follow(accepted.run_id, answer);
  } catch (error) {
    asked.remove();
    answer.node.remove();
    unsent = body;
    $("task").value = [task, $("task").value].filter(Boolean).join("\n");
    complain(error);
  }
}

async function stop(runIds) {
  await Promise.all(runIds.map((runId) => request(`runs/${segment(runId)}/cancel`, {}))).catch(complain);
  for (const runId of runIds) open.get(runId)?.wake();
}

const underWay = () => [...open].filter(([, answer]) => answer.node.ariaBusy === "true").map(([runId]) => runId);

async function loadConversation() {
  const path = `conversations/${segment(place.get("chat"))}`;
  const runs = await json(`${path}/runs`); // First, so that a run which ends in between is replayed, and not missed.
  const messages = await json(path).catch((error) => (error.status === 404 ? [] : Promise.reject(error)));
  const unfinished = new Map(runs.map((run) => [run.run_id, run]));
  const pickUp = ({ run_id, task }) => open.has(run_id) || follow(run_id, addTurn(task)[1]);
  for (const { role, content, run_id } of messages) {
    if (unfinished.has(run_id)) pickUp(unfinished.get(run_id));
    else $("log").append(bubble(role, content));
  }
  runs.forEach(pickUp);
  scrollToEnd();
}

/** What others' runs need of this caller. A card that is still wanted is kept, with whatever was typed into it. */
async function watchInbox() {
  const [summary, list] = $("inbox").children;
  const cards = new Map();
  const refresh = async () => {
    const all = await json("pending");
    const items = all.filter((item) => item.can_decide && item.kind !== "input" && !open.has(item.run_id));
    const wanted = new Map(items.slice(0, 50).map((item) => [`${item.run_id} ${item.id}`, item]));
    for (const [key, node] of cards) if (!wanted.has(key)) cards.delete(key), node.remove();
    for (const [key, item] of wanted) {
      if (cards.has(key)) continue;
      const decide = (body) => postDecision(item, body).then(refresh).then(() => ($("inbox").hidden ? $("task") : summary).focus());
      cards.set(key, list.appendChild(card(item, decide)));
    }
    summary.textContent = `${items.length} waiting for you in other conversations`;
    $("inbox").hidden = !items.length;
  };
  for (;;) {
    if (!document.hidden) await refresh().catch(() => {}); // The next round tries again.
    await sleep(5);
  }
}

function goTo(agent) {
  location.hash = new URLSearchParams({ agent, chat: newId() });
}

async function start() {
  if (place.has("token")) sessionStorage.setItem("token", place.get("token"));
  place.delete("token");
  history.replaceState(null, "", `#${place}`);
  const agents = (await json("v1/models")).data.map((model) => model.id);
  if (!agents.length) throw new Refusal({ message: "This server has only skills, and no agent to chat with." });
  if (!agents.includes(place.get("agent"))) place.set("agent", agents[0]);
  if (!place.get("chat")) place.set("chat", newId());
  history.replaceState(null, "", `#${place}`);
  document.title = $("title").textContent = place.get("agent");
  $("agent").append(...agents.map((name) => new Option(name, name, false, name === place.get("agent"))));
  $("agent").hidden = agents.length < 2;
  await loadConversation();
  $("composer").hidden = $("new").hidden = false;
  $("task").focus();
  watchInbox();
}

$("composer").onsubmit = send;
$("stop").onclick = (event) => {
  // Stopping an answer must not also withdraw an earlier request that waits for approval, even by a double click.
  if (event.detail < 2) stop(underWay().length ? underWay() : [...open.keys()].slice(-1));
};
$("new").onclick = () => goTo(place.get("agent"));
$("agent").onchange = () => goTo($("agent").value);
$("task").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) send(event);
  if (event.key === "Escape" && !event.isComposing) stop(underWay());
};
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  location.reload();
};
window.onhashchange = () => location.reload();

start().catch((error) => {
  if (error.status === 401 && !sessionStorage.getItem("token")) askForToken();
  else complain(error);
});
