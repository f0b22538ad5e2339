// The two panels: the caller's own conversations, and what other people's runs need of the caller.
import { json, request, segment } from "./api.js";
import { NodeCache, byId, element, moment, quietButton, setChildren } from "./dom.js";
import { Scroller } from "./scroller.js";
import { showCard } from "./turn.js";

const PAGE_SIZE = 50;
const MOST_CHATS = 500;

function showCount(button, count) {
  button.querySelector(".badge").textContent = count || "";
}

export class Chats {
  needingYou = 0; // How many other conversations have a question or an approval for the caller.
  #dialog = byId("chats");
  #nodes = new NodeCache();
  #summaries = null; // By id, as they were last read.
  #withNews = new Set();
  #limit = PAGE_SIZE;
  #place;
  #page;

  /** `place` has the open `chat` and its `agent`. `page` has `news`, `complain` and `startNewChat`. */
  constructor(place, page) {
    this.#place = place;
    this.#page = page;
    byId("open-chats").onclick = () => this.open();
    this.#dialog.querySelector(".more").onclick = () => {
      this.#limit = Math.min(this.#limit + PAGE_SIZE, MOST_CHATS);
      this.refresh().catch(page.complain);
    };
  }

  async open() {
    await this.refresh().catch(this.#page.complain);
    this.#dialog.showModal();
  }

  async refresh() {
    const summaries = await json(`conversations?limit=${this.#limit}`);
    const others = summaries.filter((chat) => chat.id !== this.#place.get("chat"));
    for (const chat of others) this.#noticeNews(chat);
    this.#summaries = new Map(summaries.map((chat) => [chat.id, chat]));
    this.needingYou = others.filter((chat) => chat.needs_you).length;
    showCount(byId("open-chats"), others.filter((chat) => chat.needs_you || this.#withNews.has(chat.id)).length);
    const rows = summaries.map((chat) => this.#nodes.get(chat.id, [chat, this.#withNews.has(chat.id)], () => this.#row(chat)));
    const list = this.#dialog.querySelector("ul");
    const shown = this.#dialog.open ? [...list.children].map((row) => row.dataset.id) : [];
    const placeOf = (row) => (shown.includes(row.dataset.id) ? shown.indexOf(row.dataset.id) : shown.length);
    setChildren(list, rows.sort((a, b) => placeOf(a) - placeOf(b))); // No row moves while the list is open.
    this.#dialog.querySelector(".more").hidden = summaries.length < this.#limit || this.#limit === MOST_CHATS;
  }

  #noticeNews(chat) {
    const before = this.#summaries?.get(chat.id);
    const wasWaiting = before && (before.is_under_way || before.waiting > 0);
    if (!wasWaiting || chat.is_under_way || (chat.updated_at === before.updated_at && !before.is_under_way)) return;
    this.#withNews.add(chat.id);
    this.#page.news({ text: `There is news in “${chat.title}”`, open: () => (location.hash = this.#hashOf(chat)) });
  }

  #hashOf(chat) {
    return `#${new URLSearchParams({ agent: chat.agent ?? this.#place.get("agent"), chat: chat.id })}`;
  }

  #row(chat) {
    const isOpen = chat.id === this.#place.get("chat");
    const marks = [
      chat.needs_you > 0 && "Needs you",
      chat.waiting > 0 && "Waiting",
      chat.is_under_way && "Answering",
      this.#withNews.has(chat.id) && "New",
    ];
    const link = element("a", { href: this.#hashOf(chat), ariaCurrent: isOpen ? "page" : null, onclick: () => this.#dialog.close() },
      element("bdi", {}, chat.title || "Untitled"),
      element("small", {}, chat.updated_at && moment(chat.updated_at), marks.map((mark) => mark && element("span", { className: "badge" }, mark))));
    const remove = quietButton("Delete", () => this.#delete(chat).catch(this.#page.complain));
    remove.ariaLabel = `Delete ${chat.title}`;
    const row = element("li", {}, link, remove);
    row.dataset.id = chat.id;
    return row;
  }

  async #delete(chat) {
    const isOpen = chat.needs_you || chat.waiting || chat.is_under_way;
    if (!confirm(`Delete “${chat.title}”?${isOpen ? " Any request in it that is still open is withdrawn." : ""}`)) return;
    await request(`conversations/${segment(chat.id)}`, { method: "DELETE" });
    if (chat.id === this.#place.get("chat")) return this.#page.startNewChat();
    await this.refresh();
    this.#dialog.querySelector("button").focus();
  }
}

/** While it is open, cards are only ever added at its end. A decided one stays, and shows the decision. */
export class Inbox {
  count = 0;
  #dialog = byId("inbox");
  #list = this.#dialog.querySelector(".scroller > div");
  #scroller = new Scroller(this.#list.parentElement, this.#list, { follows: false });
  #cards = new Map(); // By key: a run's id and an item's.
  #waiting = null;
  #page;

  /** `page` has `news`, `complain` and `hasRun(runId)`, which says whether the open conversation shows that run. */
  constructor(page) {
    this.#page = page;
    byId("open-inbox").onclick = () => this.open();
    this.#dialog.onclose = () => {
      this.#cards.clear();
      this.#list.replaceChildren();
      this.#list.style.padding = "";
    };
  }

  open() {
    this.#dialog.showModal();
    this.refresh().catch(this.#page.complain);
  }

  async refresh() {
    const stillOpen = [...this.#cards].filter(([, node]) => node.card.state === "open").slice(0, PAGE_SIZE);
    const query = new URLSearchParams([["cards", this.#dialog.open], ...stillOpen.map(([key]) => ["also", key])]);
    const inbox = await json(`cards?${query}`);
    const isElsewhere = (key) => !this.#page.hasRun(key.slice(0, key.lastIndexOf(" ")));
    const waiting = inbox.waiting.filter(isElsewhere);
    if (this.#waiting && !this.#dialog.open && waiting.some((key) => !this.#waiting.has(key))) {
      this.#page.news({ text: "Something new waits for your decision", open: () => this.open() });
    }
    this.#waiting = new Set(inbox.waiting);
    this.count = waiting.length;
    showCount(byId("open-inbox"), this.count);
    if (this.count) byId("open-inbox").hidden = false;
    if (!this.#dialog.open) return;
    const entries = new Map(inbox.entries.map((entry) => [`${entry.card.run} ${entry.card.id}`, entry]));
    this.#scroller.change(() => {
      for (const [key, node] of stillOpen) node.toggleAttribute("gone", !entries.has(key));
      for (const [key, entry] of entries) if (isElsewhere(key)) this.#show(key, entry);
    });
  }

  #show(key, { card, labels }) {
    if (!this.#cards.has(key)) {
      const node = element("surefoot-card");
      const whose = labels.join(" · ");
      this.#cards.set(key, node);
      this.#list.append(element("div", {}, whose && element("p", { className: "muted" }, whose), node));
    }
    showCard(this.#cards.get(key), card);
  }
}
