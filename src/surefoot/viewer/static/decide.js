// What a run needs a person for, what was decided, and what happens next.
"use strict";

const VERDICTS = {
  approved: "The call may run.",
  denied: "The call does not run, and the model is told so.",
  resolved: "The call is not repeated: the run uses the given result.",
  rerun: "The call may run again.",
};

/** `decide(item, action, text)` sends a decision. */
function pendingCard(item, decide, reveal) {
  const approval = item.kind === "approval";
  const form = (action, ...children) => h(`form.${action}`, {
    // The next card moves up when this one goes, so the second half of a double click must do nothing.
    onclick: (event) => event.detail > 1 && event.target.matches("button") && event.preventDefault(),
    onsubmit(event) {
      event.preventDefault();
      decide(item, action, new FormData(event.target).get("text") ?? "");
    },
  }, children);
  const field = (label, required) =>
    h("input", { name: "text", "aria-label": label, placeholder: label, required, autocomplete: "off" });

  return h("section.card.pending", { "data-key": item.id },
    h("div.heading", {},
      h("h2", {}, h("code", {}, item.tool), approval ? " needs approval" : " may or may not have happened"),
      h("button.quiet", { onclick: () => reveal(item.address) }, "Show in timeline")),
    !approval && h("p", {}, "It started, but no result was recorded. Check the system that it acts on before you answer."),
    h("dl.arguments", {}, item.arguments.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)])),
    h("div.actions", {}, approval
      ? [form("approve", h("button.primary", {}, "Approve")),
         form("deny", field("Reason, for the model", false), h("button.danger", {}, "Deny"))]
      : [form("resolve", field("What it returned, as text or JSON", true), h("button.primary", {}, "It happened")),
         form("rerun", h("button.danger", {}, "It did not: run it again"))]));
}

function nextStep(run) {
  if (run.pending.length) return run.decisions.length > 0 && `${count(run.pending.length, "call")} still to decide.`;
  const resumed = ["when it is resumed, from your code or with ", h("code", {}, run.resume)];
  const goesOn = ["The run goes on ", run.temporal ? "by itself, on a Temporal worker." : resumed];
  return {
    queued: "It is waiting for a Temporal worker to take it.",
    paused: ["All is decided. ", goesOn],
    crashed: ["The process that ran this has gone. ", goesOn],
    cancelled: ["It was cancelled, and goes on only ", resumed],
  }[run.status];
}

function decisionsCard(run) {
  const next = nextStep(run);
  return (next || run.decisions.length > 0) && h("section.card.decisions", { tabindex: -1, role: "status" },
    run.decisions.map((made) => h("p", { "data-key": made.id },
      badge(made.verdict), " ", h("code", {}, made.tool), ` by ${made.by ?? "someone"}, `, moment(new Date(made.at)), ". ",
      run.status !== "done" && VERDICTS[made.verdict], made.reason && [" Reason: ", h("q", {}, made.reason)])),
    next && h("p.next", {}, next));
}
