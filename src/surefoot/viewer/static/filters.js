// The filters above a list. They are kept in the address, so that Back and bookmarks work.
"use strict";

const labelKey = (name) => `label.${name}`;
const labelsIn = (query) => Object.keys(query).filter((key) => key.startsWith("label.")).map((key) => key.slice(6));
const same = (values) => values.map((value) => [value, value]);

/** `query` is changed in place, to the form's fields and those of its own that are named in `kept`. */
function filterForm(query, kept, ...fields) {
  function apply(event) {
    event.preventDefault();
    for (const key of Object.keys(query)) if (!kept.includes(key)) delete query[key];
    Object.assign(query, Object.fromEntries(new FormData(event.currentTarget)));
    history.replaceState(null, "", link(query));
    refresh();
  }
  return h("form.filters", { role: "search", oninput: apply, onsubmit: apply }, fields);
}

function selectFilter(query, name, title, options) {
  const chosen = query[name] ?? "";
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  return h("label", { "data-key": name }, title, h("select", { name },
    all.map(([value, text]) => h("option", { value, "data-key": value, selected: value === chosen }, text))));
}

const anyOf = (options) => [["", "Any"], ...options];

function textFilter(query, name, title, attributes = {}) {
  return h("label", { "data-key": name }, h("span", {}, title),
    h("input", { name, type: "search", maxlength: 200, placeholder: "Any", autocomplete: "off", value: query[name], ...attributes }));
}

const searchFilter = (query) => textFilter(query, "search", "Search", { placeholder: "Words of the task, or a run id" });

/** A field for each label that runs have, and for any other that the address names. */
const labelFilters = (query, names) =>
  [...new Set([...names, ...labelsIn(query)])].map((name) => textFilter(query, labelKey(name), name, { title: "The label's whole value" }));

/** A run's labels and its conversation, each a link to the runs that share it. */
function chips(run, base = {}) {
  const chip = (key, name, value) => h("a.chip", { href: link({ ...base, [key]: value }) }, h("span.muted", {}, name), " ", h("bdi", {}, value));
  return [
    Object.entries(run.labels).map(([name, value]) => chip(labelKey(name), name, value)),
    run.conversation && chip("conversation", "conversation", run.conversation),
  ];
}
