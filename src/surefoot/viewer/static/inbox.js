// The inbox: all that waits for a person, the oldest first.
"use strict";

const INBOX_GROUPS = { approval: "Approvals", question: "Questions", unknown_outcome: "Unknown outcomes" };
const DONE = { approve: "approved", deny: "denied", resolve: "resolved", rerun: "rerun", answer: "answered" };
const INBOX_STEP = 50;
const INBOX_MOST = 500;

function inboxPage(query) {
  let data, loadedFor;
  let most = INBOX_STEP;
  // A card keeps its place when someone else decides it, until the pointer leaves: no other may move under it.
  let items = new Map();
  document.title = "Inbox · Surefoot";

  const card = cardMaker(async (item, action) => {
    items.get(cardKey(item)).verdict = DONE[action];
    const hasMovedOn = document.activeElement.closest(".pending") && !byKey(cardKey(item)).contains(document.activeElement);
    render();
    if (!hasMovedOn) byKey(cardKey(item)).focus(); // Or the keys that are being typed in another card would be lost.
    await Promise.all([refresh(), countWaiting()]);
  });

  async function load() {
    const asked = link(query);
    data = await api("inbox", { ...query, most });
    if (asked !== loadedFor) items = new Map();
    loadedFor = asked;
    for (const [key, item] of items) {
      if (item.isGone && !item.verdict && !main.matches(":hover")) items.delete(key);
      item.isGone = true;
    }
    for (const item of data.items) items.set(cardKey(item), { ...item, verdict: items.get(cardKey(item))?.verdict });
    return true;
  }

  const runLink = ({ about }) => h("a.task-link", { href: link({ run: about.id }), dir: "auto" }, about.task.trim() || about.id);

  function receipt(item) {
    const next = item.about.status === "cancelled" ? "Its run is cancelled." : item.submitted ? "A worker takes it from here." : "Its run goes on when it is resumed.";
    return h("p.card.receipt", { "data-key": cardKey(item), tabindex: -1, role: "status" },
      badge(item.verdict), h("code", {}, item.tool), runLink(item), h("span.muted", {}, next));
  }

  function waiting(item) {
    const { about } = item;
    const odd = [about.status !== "paused" && badge(about.status), about.problem && badge("cannot resume")];
    return card(item, { about: h("div.about-run", {}, runLink(item), h("p.chips", {}, odd, h("span.muted", {}, about.agent), chips(about, { inbox: "all" }))) });
  }

  function view() {
    const total = Object.values(data.counts).reduce((sum, n) => sum + n, 0);
    const left = (query.need ? data.counts[query.need] ?? 0 : total) - data.items.length;
    const isFiltered = Object.entries(query).some(([key, value]) => key !== "inbox" && value);
    const tab = (need, text, size) => tabLink({ ...query, need }, need === (query.need ?? ""), text, size);
    return [
      h("h1", {}, "Inbox", h("span.muted.aside", {}, "oldest first")),
      filterForm(query, ["inbox", "need"],
        searchFilter(query),
        selectFilter(query, "agent", "Agent", anyOf(same(data.agents))),
        textFilter(query, "conversation", "Conversation"),
        labelFilters(query, data.label_names)),
      h("nav.groups", { "aria-label": "Kinds" },
        tab("", "All", total), Object.entries(INBOX_GROUPS).map(([need, text]) => tab(need, text, data.counts[need] ?? 0))),
      [...items.values()].map((item) => (item.verdict ? receipt(item) : waiting(item))),
      !data.items.length && h("p.card.empty", {}, isFiltered ? "Nothing that matches waits for a person." : "Nothing waits for a person."),
      left > 0 && (most < INBOX_MOST
        ? h("button.more", { onclick: () => ((most += INBOX_STEP), refresh()) }, `Show more (${left.toLocaleString("en")} left)`)
        : h("p.muted", {}, `${left.toLocaleString("en")} more appear as these are decided. A filter finds them sooner.`)),
    ];
  }

  return { load, view };
}
