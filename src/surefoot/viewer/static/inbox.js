// The inbox: all that waits for a person, the oldest first.
"use strict";

const INBOX_GROUPS = { approval: "Approvals", question: "Questions", unknown_outcome: "Unknown outcomes" };
const INBOX_STEP = 50;
const INBOX_MOST = 500;

function inboxPage(query) {
  let data;
  let cards;
  let cardsAreFor; // The filters that they were loaded with.
  let most = INBOX_STEP;
  document.title = "Inbox · Surefoot";

  async function load() {
    const filters = link(query);
    const fresh = await api("inbox", { ...query, most });
    const kept = filters === cardsAreFor ? cards : new ShownCards();
    await kept.update(fresh.items);
    data = fresh;
    cards = kept;
    cardsAreFor = filters;
    return true;
  }

  /** What happens to a card's run, once the card is settled. */
  function next({ about, is_submitted }) {
    if (about.status !== "paused") return badge(about.status);
    return is_submitted ? "with a worker" : "to be resumed";
  }

  function caption(item) {
    const { about, card } = item;
    const isOpen = card.state === "open";
    return [
      h("a.task-link", { href: link({ run: about.id }), dir: "auto" }, about.task.trim() || about.id),
      h("span.muted.age", {}, isOpen ? ago(card.asked) : next(item)),
      h("p.chips", {},
        h("span.muted", {}, about.agent, requester(item)),
        isOpen && about.status !== "paused" && badge(about.status),
        about.problem && badge("cannot resume"),
        chips(about, { inbox: "all" })),
    ];
  }

  function clearSettled() {
    cards.clearSettled();
    render();
  }

  function showMore() {
    most += INBOX_STEP;
    refresh();
  }

  function remainder(left) {
    if (most < INBOX_MOST) return h("button.more", { onclick: showMore }, `Show more (${left.toLocaleString("en")} left)`);
    return h("p.muted", {}, `${left.toLocaleString("en")} more appear as these are decided. A filter finds them sooner.`);
  }

  function view() {
    const total = Object.values(data.counts).reduce((sum, n) => sum + n, 0);
    const wanted = query.need ? data.counts[query.need] ?? 0 : total;
    const isFiltered = Object.entries(query).some(([key, value]) => key !== "inbox" && value);
    const tab = (need, text, size) => tabLink({ ...query, need }, need === (query.need ?? ""), text, size);
    return [
      h("div.heading", {},
        h("h1", {}, "Inbox", h("span.muted.aside", {}, "oldest first")),
        h("button.quiet", { onclick: clearSettled, hidden: !cards.hasSettled }, "Clear the settled")),
      filterForm(query, ["inbox", "need"],
        searchFilter(query),
        selectFilter(query, "agent", "Agent", anyOf(same(data.agents))),
        textFilter(query, "conversation", "Conversation"),
        labelFilters(query, data.label_names)),
      h("nav.groups", { "aria-label": "Kinds" },
        tab("", "All", total),
        Object.entries(INBOX_GROUPS).map(([need, text]) => tab(need, text, data.counts[need] ?? 0))),
      cards.view(caption),
      !data.items.length && h("p.card.empty", {}, isFiltered ? "Nothing that matches waits for a person." : "Nothing waits for a person."),
      wanted > data.items.length && remainder(wanted - data.items.length),
    ];
  }

  return { load, view };
}
