// The list of stored evaluations, and the page of one, alone or beside a baseline.
"use strict";

const TRIAL_ENDS = { passed: "Passed", failed: "Failed", error: "Error", diverged: "Diverged", over_budget: "Over budget", unfinished: "Unfinished" };
const CASE_GROUPS = { all: "All", "not-passed": "Not passed", worse: "Worse", better: "Better" };

const intervalText = ({ interval }) => `${percent(interval[0])} to ${percent(interval[1])}`;
const caseCount = ({ cases, repeats }) => cases.toLocaleString("en") + (repeats > 1 ? ` × ${repeats}` : "");

function evaluationListPage() {
  let all;
  document.title = "Evaluations · Surefoot";

  function row(each) {
    return h("tr", { "data-key": each.name },
      h("th", { scope: "row" }, h("a", { href: link({ evaluation: each.name }), dir: "auto" }, each.name), " ",
        each.status !== "done" && badge(each.status)),
      h("td.wide", {}, each.agent),
      h("td.wide", {}, moment(each.started)),
      h("td.number.wide", {}, caseCount(each)),
      h("td.number", {}, percent(each.pass_rate)),
      h("td.number.wide", {}, intervalText(each)),
      h("td.number", {}, smallDollars(each.cost_per_trial)));
  }

  const columns = [["", "Name"], [".wide", "Agent"], [".wide", "Started"], [".number.wide", "Cases"],
    [".number", "Pass rate"], [".number.wide", "95% interval"], [".number", "Per trial"]];
  return {
    async load() {
      all = await api("evaluations", {});
      return true;
    },
    view: () => [
      h("h1", {}, "Evaluations"),
      all.length ? [
        costPlot(all.slice(0, 30)),
        h("div.card", {}, h("table.facts", {},
          h("thead", {}, h("tr", {}, columns.map(([classes, text]) => h(`th${classes}`, { scope: "col" }, text)))),
          h("tbody", {}, all.map(row)))),
      ] : h("p.card.empty", {}, "No evaluations yet. One that is given a name appears here: ",
        h("code", {}, "surefoot eval TARGET CASES --name NAME")),
    ],
  };
}

function evaluationPage(query) {
  let data;
  document.title = `${query.evaluation} · Surefoot`;
  const here = (changes) => link({ ...query, page: "", ...changes });

  function baselineChoice() {
    const others = data.all.filter((each) => each.name !== query.evaluation);
    const onchange = (event) => (location.hash = link({ evaluation: query.evaluation, baseline: event.target.value }));
    return others.length > 0 && h("label.against", {}, "Compare with", h("select", { onchange },
      h("option", { value: "" }, "Nothing"),
      others.map(({ name }) => h("option", { value: name, "data-key": name, selected: name === query.baseline }, name))));
  }

  function figures() {
    const ends = Object.entries(TRIAL_ENDS).filter(([end]) => end !== "unfinished" || data.sides.some((side) => side.counts[end]));
    const { repeats } = data.sides[0];
    const rows = [
      ["Pass rate", (side) => h("strong", {}, percent(side.pass_rate))],
      ["95% interval", intervalText],
      repeats > 1 && [`pass^${repeats}`, (side) => (side.repeats === repeats ? percent(side.pass_k) : "–")],
      ["Cases", caseCount],
      ...ends.map(([end, text]) => [text, (side) => side.counts[end].toLocaleString("en")]),
      ["Cost per trial", (side) => smallDollars(side.cost_per_trial)],
      ["Time per trial", (side) => duration(side.seconds_per_trial)],
      ["Total cost, with judges", (side) => dollars(side.cost)],
    ];
    return h("div.card", {}, h("table.facts.dense", {},
      h("thead", {}, h("tr", {}, h("td"), data.sides.map((side) => h("th.number", { scope: "col", dir: "auto" }, side.name)))),
      h("tbody", {}, rows.filter(Boolean).map(([text, value]) =>
        h("tr", {}, h("th", { scope: "row" }, text), data.sides.map((side) => h("td.number", {}, value(side))))))));
  }

  function plot() {
    const roles = new Map(data.sides.map((side, n) => [side.name, n ? "baseline" : "this"]));
    const related = data.all.filter((each) => !roles.has(each.name) && each.agent === data.sides[0].agent);
    return costPlot([...data.sides, ...related.slice(0, 20)], roles);
  }

  function trial(each) {
    return h("li.trial", {},
      h("div.facts-line", {},
        h("span.badge", { "data-status": each.status }, TRIAL_ENDS[each.status].toLowerCase()),
        each.run && [h("span.muted", {}, `${duration(each.seconds)} · ${smallDollars(each.cost)}`), h("a", { href: link({ run: each.run }) }, "Run")]),
      each.output && h("p.said", { dir: "auto" }, each.output),
      each.reason && h("p.muted", { dir: "auto" }, each.reason));
  }

  function oneCase(each) {
    return h("article.card.case", { "data-key": each.key },
      h("div.heading", {}, h("h3", { dir: "auto" }, each.task), h("span", {}, badge(each.moved))),
      each.expected && h("p.muted", {}, "Expected: ", h("bdi", {}, each.expected)),
      each.source && h("p.muted", {}, h("a", { href: link({ run: each.source }) }, "The past run")),
      h("div.sides", {}, each.sides.map((trials, n) => h("div", {},
        each.sides.length > 1 && h("h4", { dir: "auto" }, data.sides[n].name),
        h("ol", {}, trials.map(trial))))));
  }

  function cases() {
    const page = Number(query.page ?? 1);
    return [
      h("nav.groups", { "aria-label": "Cases" }, Object.entries(data.groups).map(([name, size]) =>
        tabLink({ ...query, page: "", show: name }, name === (query.show ?? "all"), CASE_GROUPS[name], size))),
      data.cases.length ? data.cases.map(oneCase) : h("p.card.empty", {}, "No such cases."),
      h("nav.paging", { "aria-label": "Pages" },
        page > 1 && h("a.button", { href: here({ page: page - 1 }), rel: "prev" }, "← Previous"),
        data.more && h("a.button.older", { href: here({ page: page + 1 }), rel: "next" }, "Next →")),
    ];
  }

  return {
    async load() {
      const { evaluation: name, ...rest } = query;
      const fresh = await api("evaluation", { name, ...rest, seen: data?.version ?? "" });
      data = fresh ?? data;
      return Boolean(fresh);
    },
    view: () => [
      h("div.heading.wraps", {},
        h("h1", {}, h("a.muted", { href: link({ evaluations: "all" }) }, "Evaluations"), h("span.muted", {}, "/"),
          h("bdi", {}, query.evaluation), badge(data.sides[0].status), h("span.muted.aside", {}, data.sides[0].agent)),
        baselineChoice()),
      data.verdict && h("p.card.verdict", { "data-status": data.verdict.kind }, data.verdict.text),
      h("div.overview", {}, figures(), plot()),
      cases(),
    ],
  };
}
