// The chat page. It uses only the server's documented routes.
import { Alarm, Refusal, json, newId, request, segment, signedOut } from "./api.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { byId } from "./dom.js";
import { Chats, Inbox } from "./panels.js";
import { isUnderWay } from "./turn.js";

const PANELS_EVERY = { shown: 3, hidden: 20 }; // Seconds between two looks at the other conversations and the inbox.
const SLOW_AFTER = 12; // Seconds in which nothing has come of an answer.
const SLOW = "This is taking longer than usual. Your message is kept, so you can also come back later.";
const LOST = "The connection is lost. Trying again…";

const place = new URLSearchParams(location.hash.slice(1)); // The agent and the chat that are open.
const panelsAlarm = new Alarm();
const notice = byId("notice").firstElementChild;
const noticed = new IntersectionObserver((seen) => seen.some((each) => each.isIntersecting) && hideNotice());
let conversation;
let slowTimer;
let lastProgress; // The turn under way, as it was when it last changed.
let posting = Promise.resolve(); // Messages are posted one after another, so that they keep their order.

function hideNotice() {
  notice.hidden = true;
  noticed.disconnect();
}

/** What the parts of the page may ask of it. */
const page = {
  complain(error) {
    byId("problem").textContent = error.message;
  },
  connected(error) {
    const isLasting = error instanceof Refusal && error.status < 500;
    if (isLasting) page.complain(error);
    else if (error) byId("problem").textContent ||= LOST;
    else if (byId("problem").textContent === LOST) byId("problem").textContent = "";
  },
  changed() {
    if (!conversation.stoppable && document.activeElement === byId("stop")) composer.focus();
    byId("stop").hidden = !conversation.stoppable;
    const progress = JSON.stringify(conversation.turns.find(isUnderWay) ?? null);
    if (progress === lastProgress) return;
    lastProgress = progress;
    byId("slow").textContent = "";
    clearTimeout(slowTimer);
    if (conversation.isWaitingForAnswer) slowTimer = setTimeout(() => (byId("slow").textContent = SLOW), SLOW_AFTER * 1000);
  },
  /** Tell of something that is out of sight: a `node` to scroll to, or a place to `open`. */
  news({ text, node, open }) {
    hideNotice();
    notice.textContent = text;
    notice.hidden = false;
    notice.onclick = () => {
      hideNotice();
      if (open) return open();
      node.scrollIntoView({ block: "center" });
      node.querySelector("[tabindex]")?.focus({ preventScroll: true });
    };
    if (node) noticed.observe(node);
  },
  hasRun: (runId) => conversation.turns.some((turn) => turn.run_id === runId),
  startNewChat: (agent = place.get("agent")) => (location.hash = new URLSearchParams({ agent, chat: newId() })),
  edit: (turn) => composer.edit(turn),
  retry: (turn) => postAbout(turn, "retry"),
  cancel: (turn) => postAbout(turn, "cancel"),
};
const composer = new Composer(send, page.complain);

async function postAbout(turn, action) {
  byId("problem").textContent = "";
  // An error that names the run, such as a spent budget, is shown in its turn.
  await request(`runs/${segment(turn.run_id)}/${action}`, { body: {} }).catch((error) => error.run_id || page.complain(error));
  conversation.refresh();
}

/** Post a message. Says whether the server has it. */
async function send(message) {
  byId("problem").textContent = "";
  const accepted = conversation.showSending(message.task);
  const post = async () => {
    const body = { ...message, conversation_id: place.get("chat") };
    const answer = await json(`agents/${segment(place.get("agent"))}/runs`, body).catch((error) => error);
    if (!answer.run_id) page.complain(answer);
    accepted(answer.run_id);
    return Boolean(answer.run_id);
  };
  posting = posting.then(post);
  return posting;
}

async function watchPanels() {
  const chats = new Chats(place, page);
  const inbox = new Inbox(page);
  byId("open-chats").hidden = false;
  for (;;) {
    await Promise.allSettled([chats.refresh(), inbox.refresh()]); // The next round tries again.
    const count = chats.needingYou + inbox.count;
    document.title = (count ? `(${count}) ` : "") + place.get("agent");
    await panelsAlarm.sleep(document.hidden ? PANELS_EVERY.hidden : PANELS_EVERY.shown);
  }
}

function keepToken(token) {
  sessionStorage.setItem("token", token.trim().replace(/^(authorization:\s*)?bearer\s+/i, ""));
}

async function start() {
  if (place.has("token")) keepToken(place.get("token"));
  place.delete("token");
  history.replaceState(null, "", `#${place}`);
  const agents = (await json("v1/models")).data.map((model) => model.id);
  if (!agents.length) throw new Refusal({ message: "This server has only skills, and no agent to chat with." });
  if (!agents.includes(place.get("agent"))) place.set("agent", agents[0]);
  if (!place.get("chat")) place.set("chat", newId());
  history.replaceState(null, "", `#${place}`);
  byId("title").textContent = place.get("agent");
  byId("agent").append(...agents.map((name) => new Option(name, name, false, name === place.get("agent"))));
  byId("agent").hidden = agents.length < 2;
  conversation = new Conversation(place.get("chat"), page);
  conversation.follow();
  await conversation.loaded.promise;
  byId("composer").hidden = false;
  byId("new").hidden = false;
  conversation.scroller.follow();
  composer.focus();
  watchPanels();
}

SurefootCard.send = (choice) => json("cards", choice);
addEventListener("decided", () => {
  conversation.refresh();
  panelsAlarm.wake();
});
document.addEventListener("visibilitychange", () => panelsAlarm.wake());

function stop() {
  if (conversation.stoppable) page.cancel(conversation.stoppable);
}
byId("stop").onclick = (event) => event.detail < 2 && stop(); // A double click must not stop the next turn too.
byId("task").addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && !event.repeat && stop());
byId("new").onclick = () => page.startNewChat();
byId("agent").onchange = () => page.startNewChat(byId("agent").value);
addEventListener("hashchange", () => location.reload());

// A token can expire, and `surefoot serve` makes a new one at each start.
signedOut.addEventListener("signedout", () => {
  if (!byId("sign-in").hidden) return;
  byId("sign-in").hidden = false;
  byId("composer").hidden = true;
  byId("token").focus();
});
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  keepToken(byId("token").value);
  sessionStorage.setItem("draft", byId("task").value);
  location.reload();
};
byId("task").value = sessionStorage.getItem("draft") ?? "";
sessionStorage.removeItem("draft");

start().catch((error) => {
  const isFirstVisit = error.status === 401 && !sessionStorage.getItem("token");
  if (!isFirstVisit) page.complain(error);
});
