// The audit record: each side effect and each decision, the newest first.
"use strict";

const AUDIT_OUTCOMES = { in_doubt: "in doubt", did_not_happen: "did not happen" };

function auditPage(query) {
  let data;
  document.title = "Audit · Surefoot";

  function people(record) {
    const names = (all) => all.map((name, n) => [n > 0 && ", ", h("bdi", {}, name)]);
    return [
      record.by && h("p", {}, names([record.by]), record.roles.length > 0 && h("span.muted", {}, ` as ${record.roles.join(", ")}`)),
      record.approved_by.length > 0 && h("p", {}, h("span.muted", {}, "approved by "), names(record.approved_by)),
      record.requested_by && h("p", {}, h("span.muted", {}, "requested by "), names([record.requested_by])),
    ];
  }

  function row(record) {
    const outcome = AUDIT_OUTCOMES[record.outcome] ?? record.outcome;
    return h("tr", { "data-key": record.id },
      h("td.when", {}, moment(record.at)),
      h("td.event", {}, badge(record.kind), " ", badge(outcome)),
      h("td.subject", {},
        h("p", {}, h("code", {}, h("strong", {}, record.tool), " ", isolated(record.arguments))),
        record.reason && h("p", { dir: "auto" }, record.reason),
        record.is_erased && h("p.muted", {}, "The customer's part has been erased."),
        h("p.chips", {}, record.run && h("a", { href: link({ run: record.run }) }, "Run"), chips(record, { audit: "all" }))),
      h("td.people", {}, people(record)));
  }

  function table() {
    if (!data.records.length) return h("p.card.empty", { role: "status" }, "No side effect or decision is on record here.");
    return h("div.card", {}, h("table.facts.audit", {},
      h("thead", {}, h("tr", {}, ["When", "What", "About", "Who"].map((text) => h("th", { scope: "col" }, text)))),
      h("tbody", {}, data.records.map(row))));
  }

  return {
    pollMs: 3000,
    async load() {
      data = await api("audit", query);
      return true;
    },
    view: () => [
      h("div.heading", {},
        h("h1", {}, "Audit", h("span.muted.aside", {}, "newest first")),
        downloadLink("audit.csv", { ...query, before: "" }, "Download CSV", "All the records that pass the filters")),
      filterForm(query, ["audit"],
        selectFilter(query, "hours", "When", anyOf(PERIODS)),
        textFilter(query, "tool", "Tool", { title: "The tool's whole name" }),
        labelFilters(query, data.label_names)),
      table(),
      h("nav.paging", { "aria-label": "Pages" },
        query.before && h("a.button", { href: link({ ...query, before: "" }) }, "← Newest"),
        data.older && h("a.button.older", { href: link({ ...query, before: data.older }), rel: "next" }, "Older →")),
    ],
  };
}
