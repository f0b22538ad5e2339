// Holds, which keep side effects from starting: the banner above every page, and the page that orders and releases them.
"use strict";

function holdBanner(holds) {
  if (!holds.length) return null;
  const [first, ...others] = holds;
  return h("a", { href: link({ holds: "all" }) },
    h("strong", {}, "On hold: "), h("bdi", {}, first.scope),
    others.length > 0 && `, and ${count(others.length, "other hold")}`,
    !others.length && first.reason && [" · ", h("bdi", {}, first.reason)]);
}

function holdsPage() {
  let choices;
  let refusal = "";
  let isBusy = false;
  document.title = "Holds · Surefoot";

  async function post(name, body) {
    if (isBusy) return false;
    isBusy = true;
    render();
    refusal = await api(name, {}, body).then(() => "", (error) => error.message);
    isBusy = false;
    await refresh();
    return !refusal;
  }

  async function order(event) {
    event.preventDefault();
    const form = event.target;
    const { tool, agent, reason, ...rest } = Object.fromEntries(new FormData(form));
    const labels = labelsIn(rest).map((name) => [name, rest[labelKey(name)].trim()]).filter(([, value]) => value);
    if (await post("hold", { tool, agent, reason, labels: Object.fromEntries(labels) })) form.reset();
  }

  function orderForm() {
    const field = (name, title, attributes) =>
      h("label", { "data-key": name }, h("span", {}, title), h("input", { name, placeholder: "All", autocomplete: "off", ...attributes }));
    return h("form.card.panel", { onsubmit: order },
      h("h2", {}, "Stop side effects"),
      h("p.muted", {}, "No call that matches will start, in any process, until the hold is released. Approvals are kept. Names must match exactly."),
      h("div.filters", {},
        field("tool", "Tool"),
        field("agent", "Agent", { list: "agents" }),
        choices.label_names.map((name) => field(labelKey(name), name))),
      h("datalist", { id: "agents" }, choices.agents.map((value) => h("option", { value }))),
      field("reason", "Reason", { placeholder: "Shown with each call that is held", maxlength: 2000, dir: "auto" }),
      h("button.danger", { "aria-disabled": isBusy && "true" }, "Hold"));
  }

  function holdCard(hold) {
    const release = () => confirm(`Release the hold on ${hold.scope}? The calls that it has stopped will then run.`) && post("release", { id: hold.id });
    return h("section.card.panel.hold", { "data-key": hold.id },
      h("h2", {}, "On hold: ", h("bdi", {}, hold.scope)),
      hold.reason && h("p.prose", {}, hold.reason),
      h("p.muted", {}, hold.by && ["By ", h("bdi", {}, hold.by), " · "], moment(hold.at)),
      hold.may_release && h("button", { onclick: release }, "Release"));
  }

  return {
    async load() {
      choices ??= await api("runs", {});
      await refreshHeader();
      if (!header) choices = await api("runs", {}); // It says why not.
      return Boolean(header);
    },
    view: () => [
      h("h1", {}, "Holds"),
      header.can_approve && orderForm(),
      refusal && h("p.card.error", { role: "alert" }, refusal),
      header.holds.length ? header.holds.map(holdCard) : h("p.card.empty", { role: "status" }, "No hold is on."),
    ],
  };
}
