// The list of runs. Its filters and its place are in the address, so that Back and bookmarks work.
"use strict";

const PERIODS = [["1", "Last hour"], ["24", "Last 24 hours"], ["168", "Last 7 days"], ["720", "Last 30 days"]];

let lastList = "#";

function listPage(query) {
  let data;
  lastList = link(query);
  document.title = "Runs · Surefoot";

  function filter(event) {
    event.preventDefault();
    query = Object.fromEntries(new FormData(event.currentTarget));
    history.replaceState(null, "", (lastList = link(query)));
    refresh();
  }

  function choice(name, label, options) {
    const chosen = query[name] ?? "";
    const all = [["", "Any"], ...options];
    if (!all.some(([value]) => value === chosen)) all.push([chosen, chosen]);
    return h("label", {}, label, h("select", { name },
      all.map(([value, text]) => h("option", { value, "data-key": value, selected: value === chosen }, text))));
  }

  function filters() {
    const same = (values) => values.map((value) => [value, value]);
    return h("form.filters", { role: "search", oninput: filter, onsubmit: filter },
      h("label", {}, "Search", h("input", { name: "search", type: "search", maxlength: 200, placeholder: "Task or run id", value: query.search })),
      choice("agent", "Agent", same(data.agents)),
      choice("status", "Status", same(data.statuses)),
      choice("hours", "Started", PERIODS));
  }

  function row(run) {
    return h("tr", { "data-key": run.id },
      h("td.state", {}, badge(run.status)),
      h("td.what", {}, h("a", { href: link({ run: run.id }), dir: "auto" }, run.task.trim() || run.id)),
      h("td.who", {}, run.agent),
      h("td.id", { title: run.id }, run.id),
      h("td.when", {}, moment(new Date(run.started * 1000))),
      h("td.cost", {}, dollars(run.cost)));
  }

  function table() {
    if (!data.runs.length) {
      const filtered = Object.values(query).some(Boolean);
      return h("p.card.empty", {}, filtered ? "No runs match." : "No runs yet. Run an agent, and it will appear here.");
    }
    const columns = { state: "Status", what: "Task", who: "Agent", id: "Run", when: "Started", cost: "Cost" };
    return h("div.card", {}, h("table.runs", {},
      h("thead", {}, h("tr", {}, Object.entries(columns).map(([name, text]) => h(`th.${name}`, { scope: "col" }, text)))),
      h("tbody", {}, data.runs.map(row))));
  }

  return {
    async load() {
      data = await api("runs", query);
      return true;
    },
    view: () => [
      h("h1", {}, "Runs"),
      filters(),
      table(),
      h("nav.paging", { "aria-label": "Pages" },
        query.after && h("a.button.newest", { href: link({ ...query, at: "", after: "" }) }, "← Newest"),
        data.older && h("a.button.older", { href: link({ ...query, ...data.older }), rel: "next" }, "Older →")),
    ],
  };
}
