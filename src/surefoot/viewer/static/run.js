// The page of one run. A row's content is fetched when it is opened, so that a long run stays light.
"use strict";

const ROWS_AT_ONCE = 300;
const DEEPEST_INDENT = 6;
const STOPS = {
  max_turns: "It ran out of turns.",
  stall: "It was stopped for repeating itself.",
  length: "It was cut off at the output limit.",
  interrupted: "A steering rule ended the run.",
};

function runPage(id) {
  let run;
  let shown = ROWS_AT_ONCE;
  const cards = new ShownCards();
  const opened = new Map(); // By address: {whole, content, stamp}. The run's own messages are at "".

  async function load() {
    const fresh = await api("run", { run: id, seen: run?.version ?? "" });
    let changed = Boolean(fresh);
    if (fresh) await cards.update(fresh.pending);
    run = fresh ?? run;
    document.title = `${run.agent} (${run.status}) · Surefoot`;
    for (const [address, entry] of opened) {
      // A model call changes only with its status. An approved call keeps its status when it has run.
      const row = run.rows.find((each) => each.address === address);
      const stamp = `${entry.whole} ${row?.kind === "model" ? row.status : run.version}`;
      if (entry.stamp !== stamp) {
        entry.content = await api("details", { run: id, address, ...(entry.whole && { whole: 1 }) });
        entry.stamp = stamp;
        changed = true;
      }
    }
    return changed;
  }

  const caption = (item) => [
    h("span.muted.age", {}, "Asked ", ago(item.card.asked), requester(item)),
    h("button.quiet", { onclick: () => reveal(item.address) }, "Show in timeline"),
  ];

  function reveal(address) {
    shown = Math.max(shown, run.rows.findIndex((row) => row.address === address) + 1);
    render();
    const row = [...main.querySelectorAll("details")].find((each) => each.dataset.key === address);
    row.open = true;
    row.firstChild.focus();
    row.scrollIntoView({ block: "center" });
  }

  function expandable(address, summary) {
    const entry = opened.get(address);
    const ontoggle = ({ target }) => {
      if (target.open) opened.set(address, {});
      else opened.delete(address);
      refresh();
    };
    return h("details", { "data-key": address, ontoggle }, summary, h("div.content", {}, entry?.content ? content(address) : "Loading…"));
  }

  function content(address) {
    const { facts, blocks, earlier } = opened.get(address).content;
    const showAll = () => ((opened.get(address).whole = true), refresh());
    return [
      facts.length > 0 && h("p.muted", {}, facts.join(" · ")),
      earlier > 0 && h("button.quiet", { onclick: showAll }, `Show the ${count(earlier, "earlier message")}`),
      blocks.length
        ? h("dl.blocks", {}, blocks.map(({ label, text }) => [h("dt", {}, label), h("dd", { "data-label": label }, isolated(text))]))
        : !facts.length && h("p.muted", {}, "No messages of its own."),
    ];
  }

  function timelineRow(row) {
    const [from, to] = (row.bar ?? []).map((end) => end * 99);
    const indent = () => Array.from({ length: Math.min(row.depth, DEEPEST_INDENT) }, () => h("span.indent"));
    const takeover = row.changed && h("p.takeover", { "data-key": `new code ${row.address}` },
      h("strong", {}, "New code took over here."), row.changed.length > 0 && ` What changed: ${row.changed.join(", ")}.`);
    return [takeover, expandable(row.address, h("summary.row", { "data-kind": row.kind, "data-status": row.status },
      h("span.label", {}, indent(),
        h("span.kind", {}, row.kind), h("span.name", {}, row.name), row.agent && h("span.by", {}, `for ${row.agent}`),
        badge(row.status), h("span.text", {}, isolated(row.text)), row.result && h("span.text", {}, "→ ", h("bdi", {}, isolated(row.result)))),
      h("svg.bar", { "aria-hidden": "true" }, row.bar && h("rect", { x: `${from}%`, width: `${Math.max(to - from, 1)}%`, height: 8, rx: 2 })),
      h("span.time", {}, row.bar && duration(row.seconds)),
      h("span.cost", {}, row.cost > 0 && dollars(row.cost)),
      row.cause && h("span.cause", {}, indent(), h("span", {}, isolated(row.cause)))))];
  }

  function figures() {
    const calls = (kind) => run.rows.filter((row) => row.kind === kind && row.bar).length.toLocaleString("en");
    const ceiling = run.budget === null ? " with no budget" : ` of ${dollars(run.budget)}`;
    return h("dl.card.figures.of-run", {},
      figure(run.exact ? "Cost" : "Cost (estimated)", dollars(run.cost),
        h("span.muted", {}, run.awaits_budget ? " of its agent's budget" : ceiling),
        run.budget > 0 && h("progress", { max: run.budget, value: run.cost, "aria-label": "Share of the budget spent" })),
      figure("Tokens", run.tokens.toLocaleString("en")),
      figure("Cached input", percent(run.cached_share)),
      figure("Model calls", calls("model")),
      figure("Tool calls", calls("tool")),
      figure("Working time", duration(run.seconds)));
  }

  function view() {
    const section = (key, title, ...body) => h("section", { "data-key": key }, h("h2", {}, title), body);
    const planTitle = ({ scope, edits }) => ["Plan", scope && ` of ${scope}`, edits > 0 && h("span.muted", {}, ` after ${count(edits, "edit")}`)];
    const left = run.rows.length - shown;
    return [
      h("div.heading", {},
        h("h1", {}, h("a.muted", { href: lastList }, "Runs"), h("span.muted", {}, "/"), run.agent, runBadge(run)),
        downloadLink("export", { run: id }, "Export", "A masked JSON Lines file, for surefoot.testing.replay")),
      h("p.muted.origin", {}, h("code", {}, run.id), " · ", moment(run.started),
        run.is_trial && " · a trial of an evaluation",
        run.forked_from && [" · forked from ", h("a", { href: link({ run: run.forked_from }) }, run.forked_from)]),
      h("p.chips", {}, chips(run)),
      h("p.task", { dir: "auto" }, run.task),
      figures(),
      problemCard(run),
      attentionCard(run),
      cards.view(caption),
      decisionsCard(run),
      run.error && section("error", "Error", h("div.card.failure", {},
        run.failed_step && h("p", {}, "In the step ", h("strong", {}, run.failed_step)),
        run.guard && h("p", {}, "Blocked by the guard ", h("strong", {}, run.guard)),
        h("p.prose.error", {}, isolated(run.error)),
        run.resume && !run.guard && !run.problem && h("p.muted", {}, "Once the cause is mended, it goes on from here ", whenResumed(run)))),
      (run.answer || STOPS[run.stop_reason]) && section("answer",
        [run.answered_by ? `Answer, from ${run.answered_by} ` : "Answer ", h("span.muted", {}, STOPS[run.stop_reason])],
        run.answer ? h("p.card.prose", {}, isolated(run.answer)) : h("p.card.empty", {}, "It gave no answer.")),
      run.plans.map((plan) => section(plan.address, planTitle(plan), planGraph(plan, reveal))),
      section("timeline", "Timeline", h("div.card.timeline", {},
        run.rows.length ? run.rows.slice(0, shown).map(timelineRow) : h("p.empty", {}, "No model or tool was called.")),
        left > 0 && h("button.more", { onclick: () => ((shown *= 4), render()) }, `Show more (${count(left, "row")} left)`)),
      run.has_messages && section("messages", "Messages", h("div.card", {}, expandable("", h("summary", {}, "The conversation, as the model saw it")))),
    ];
  }

  return { load, view };
}
