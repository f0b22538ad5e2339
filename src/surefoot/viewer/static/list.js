// The list of runs.
"use strict";

const PERIODS = [["1", "Last hour"], ["24", "Last 24 hours"], ["168", "Last 7 days"], ["720", "Last 30 days"]];
const NEEDS = { approval: "to approve", unknown_outcome: "outcome unknown", question: "to answer", signal: "awaits a signal", timer: "awaits a timer", held: "on hold" };

let lastList = "#";

function listPage(query) {
  let data;
  document.title = "Runs · Surefoot";

  /** What stands between a run and its next step. */
  function standing({ needs, status, problem, attention }) {
    const counted = (need) => {
      const many = needs.filter((each) => each === need).length;
      return h("span.badge", { "data-status": NEEDS[need] }, many > 1 && `${many} `, NEEDS[need]);
    };
    return [
      problem && badge("cannot resume"),
      attention && badge("needs attention"),
      [...new Set(needs)].map(counted),
      status === "paused" && !needs.length && !problem && badge("decided"),
    ];
  }

  function row(run) {
    const labels = Object.values(run.labels).join(" · ");
    return h("tr", { "data-key": run.id },
      h("td.state", {}, runBadge(run)),
      h("td.what", {}, h("div", {}, h("a", { href: link({ run: run.id }), dir: "auto", title: run.attention }, run.task.trim() || run.id), standing(run))),
      h("td.who", {}, run.agent),
      data.label_names.length > 0 && h("td.labels", {}, labels),
      h("td.id", {}, run.id),
      h("td.when", {}, moment(run.started)),
      h("td.cost", {}, dollars(run.cost)));
  }

  function nothing() {
    if (!Object.values(query).some(Boolean)) return "No runs yet. Run an agent, and it will appear here.";
    return ["No runs match.", data.seeks_masked && " Email addresses, phone numbers and the like are masked before a task is stored, " +
      "so a search cannot find them. Search for other words of the task, or filter by a label or a conversation."];
  }

  function table() {
    if (!data.runs.length) return h("p.card.empty", { role: "status" }, nothing());
    const columns = { state: "Status", what: "Task", who: "Agent", labels: "Labels", id: "Run", when: "Started", cost: "Cost" };
    if (!data.label_names.length) delete columns.labels;
    return h("div.card", {}, h("table.runs", {},
      h("thead", {}, h("tr", {}, Object.entries(columns).map(([name, text]) => h(`th.${name}`, { scope: "col" }, text)))),
      h("tbody", {}, data.runs.map(row))));
  }

  return {
    async load() {
      lastList = link(query);
      data = await api("runs", query);
      return true;
    },
    view: () => [
      h("h1", {}, "Runs"),
      filterForm(query, [],
        searchFilter(query),
        selectFilter(query, "agent", "Agent", anyOf(same(data.agents))),
        selectFilter(query, "status", "Status", anyOf(same(data.statuses))),
        selectFilter(query, "hours", "Started", anyOf(PERIODS)),
        textFilter(query, "conversation", "Conversation"),
        labelFilters(query, data.label_names)),
      table(),
      h("nav.paging", { "aria-label": "Pages" },
        query.after && h("a.button", { href: link({ ...query, at: "", after: "" }) }, "← Newest"),
        data.older && h("a.button.older", { href: link({ ...query, ...data.older }), rel: "next" }, "Older →")),
    ],
  };
}
