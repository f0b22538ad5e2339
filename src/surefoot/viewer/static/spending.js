// What model calls have cost, and how much of each budget and limit is used.
"use strict";

const SPANS = [["1", "Today"], ["7", "7 days"], ["", "30 days"], ["90", "90 days"], ["365", "365 days"]];
const DAYS = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const MOST_DAY_LABELS = 5;

const dayName = (iso) => DAYS.format(new Date(`${iso}T12:00`));

function dayPlot(days) {
  const ticks = costTicks(Math.max(...days.map((day) => day.cost)));
  const y = (cost) => PLOT_HEIGHT * (1 - (cost && cost / ticks.at(-1)));
  const slot = 100 / days.length;
  const width = Math.min(slot * 0.76, 12);
  const every = Math.ceil(days.length / MOST_DAY_LABELS);
  return h("figure.card.plot.days", {},
    h("figcaption", {}, h("h2", {}, "By day")),
    h("svg", { height: PLOT_HEIGHT, role: "img", "aria-label": "Cost by day. The table below has the same figures." },
      ticks.map((cost) => [
        h("line.grid", { x1: 0, x2: "100%", y1: y(cost), y2: y(cost) }),
        h("text.tick", { x: -8, y: y(cost) + 4, "text-anchor": "end" }, smallDollars(cost))]),
      days.map((day, n) => [
        h("rect", { x: `${(n + 0.5) * slot - width / 2}%`, width: `${width}%`, y: y(day.cost), height: PLOT_HEIGHT - y(day.cost) },
          h("title", {}, `${dayName(day.name)}: ${dollars(day.cost)}, ${count(day.calls, "call")}`)),
        (days.length - 1 - n) % every === 0 && h("text.tick", { x: `${(n + 0.5) * slot}%`, y: PLOT_HEIGHT + 20, "text-anchor": "middle" }, dayName(day.name))])),
    h("details", {}, h("summary", {}, "As a table"),
      barTable("Day", days.filter((day) => day.calls).reverse().map((day) => ({ ...day, name: dayName(day.name) })))));
}

/** `href(name)` is where a row leads, if anywhere. */
function barTable(title, bars, href) {
  const dearest = Math.max(...bars.filter((bar) => bar.is_real).map((bar) => bar.cost));
  return h("table.facts.bars", {},
    h("thead", {}, h("tr", {},
      h("th", { scope: "col", colspan: 2 }, title), h("th.number", { scope: "col" }, "Calls"), h("th.number", { scope: "col" }, "Cost"))),
    h("tbody", {}, bars.map((bar) => h("tr", { "data-key": `${bar.is_real} ${bar.name}` },
      h("th", { scope: "row" }, h(bar.is_real ? "a" : "span.muted", { href: bar.is_real && href?.(bar.name), dir: "auto" }, bar.name)),
      h("td.share", {}, bar.is_real && dearest > 0 && h("progress", { max: dearest, value: bar.cost, "aria-hidden": "true" })),
      h("td.number", {}, bar.calls.toLocaleString("en")),
      h("td.number", {}, dollars(bar.cost))))));
}

function fullness(used, most) {
  if (used > most) return "over";
  if (used === most) return "full";
  return used >= 0.8 * most ? "nearly full" : "";
}

function gaugeCard(counters) {
  const [{ kind, name, rule, resets, siblings }] = counters;
  const amount = (value) => (kind === "budget" ? dollars(value) : value.toLocaleString("en", { maximumFractionDigits: 6 }));
  function row({ keys, used, most }) {
    const standing = most === null ? "" : fullness(used, most);
    const whose = Object.entries(keys).map(([key, value]) => [h("span.muted", {}, `${key} `), h("bdi", {}, value), " "]);
    return h("tr", { "data-status": standing || "done" },
      h("th", { scope: "row" }, whose.length ? whose : "All runs", badge(standing)),
      h("td.share", {}, most > 0 && h("progress", { max: most, value: used, "aria-label": "Share used" })),
      h("td.number", {}, amount(used), h("span.muted", {}, most === null ? " with no ceiling" : ` of ${amount(most)}`)));
  }
  return h("section.card.gauges", { "data-key": `${kind} ${name} ${rule}` },
    h("div.heading.wraps", {},
      h("h2", {}, kind === "budget" ? "Budget " : "Limit ", h("code", {}, name), h("span.muted", {}, ` · ${rule}`)),
      h("span.muted", {}, resets ? ["Resets ", moment(resets)] : "Never resets")),
    h("table.facts.bars", {}, h("tbody", {}, counters.map(row))),
    siblings > counters.length && h("p.muted", {}, `The fullest of ${siblings.toLocaleString("en")}. A filter finds the others.`));
}

/** `query.spending` is "all", "limits", or "label" with the label's name in `query.by`. */
function spendingPage(query) {
  let data;
  document.title = "Spending · Surefoot";
  const isLimits = query.spending === "limits";
  const onlyLabels = () => Object.fromEntries(labelsIn(query).map((name) => [labelKey(name), query[labelKey(name)]]));
  const runsOf = (filter) => link({ ...onlyLabels(), ...filter });

  /** The query for a view of costs. A Limit may be counted by a tool's argument, which says nothing about model calls. */
  function forCosts(changes) {
    const ofArguments = labelsIn(query).filter((name) => !data.label_names.includes(name));
    return { ...query, ...Object.fromEntries(ofArguments.map((name) => [labelKey(name), ""])), ...changes };
  }

  function limits() {
    const series = Map.groupBy(data.gauges, (each) => JSON.stringify([each.kind, each.name, each.rule]));
    if (!series.size) return h("p.card.empty", {}, "No Budget or Limit has counted anything here in its current period.");
    const isHashed = data.gauges.some((each) => Object.values(each.keys).some((value) => value.startsWith("#")));
    return [[...series.values()].map(gaugeCard),
      isHashed && h("p.muted", {}, "A value that starts with # is stored only as a hash. Type a value into its filter to see its count.")];
  }

  function costs() {
    const isFiltered = Object.values(onlyLabels()).some(Boolean);
    if (!data.calls) return h("p.card.empty", {}, `No model was called in this time${isFiltered ? " by runs with these labels" : ""}.`);
    const figures = h("dl.card.figures", {},
      figure(data.exact ? "Cost" : "Cost (partly estimated)", dollars(data.cost)),
      figure("Model calls", data.calls.toLocaleString("en")),
      figure("Tokens", data.tokens.toLocaleString("en")),
      figure("Cached input", percent(data.cached_share)));
    if (query.by) {
      const narrowed = (value) => link({ ...query, spending: "all", by: "", [labelKey(query.by)]: value });
      return [figures, h("div.card", {}, barTable(query.by, data.values, narrowed))];
    }
    return [figures, dayPlot(data.days), h("div.overview.tops", {},
      h("div.card", {}, barTable("Agent", data.agents, (agent) => data.with_runs.includes(agent) && runsOf({ agent }))),
      h("div.card", {}, barTable("Model", data.models)))];
  }

  return {
    pollMs: 10_000,
    async load() {
      data = await api(isLimits ? "limits" : "spending", query);
      return true;
    },
    view: () => [
      h("h1", {}, "Spending"),
      filterForm(query, ["spending", "by", "days"],
        !isLimits && selectFilter(query, "days", "Period", SPANS), labelFilters(query, [...data.label_names, ...data.key_names ?? []])),
      h("nav.groups", { "aria-label": "Views" },
        tabLink(forCosts({ spending: "all", by: "" }), !isLimits && !query.by, "By day, agent and model"),
        data.label_names.map((by) => tabLink(forCosts({ spending: "label", by }), by === query.by, `By ${by}`)),
        tabLink({ ...query, spending: "limits", by: "" }, isLimits, "Budgets and limits")),
      isLimits ? limits() : costs(),
    ],
  };
}
