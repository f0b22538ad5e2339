// What was decided in a run, and what happens next.
"use strict";

const VERDICTS = {
  approved: "The call may run.",
  denied: "The call does not run, and the model is told so.",
  resolved: "The call is not repeated.",
  rerun: "The call may run again.",
};

function whenResumed(run) {
  if (run.is_block) return ["when your code enters its ", h("code", {}, "open_run"), " block again."];
  return ["when it is resumed, from your code or with ", h("code", {}, run.resume)];
}

function nextStep(run) {
  const needs = run.pending.map(({ card }) => card.need);
  const forPeople = needs.filter((need) => !["signal", "timer", "held"].includes(need)).length;
  if (forPeople) return run.decisions.length > 0 && `${count(forPeople, "call")} still to decide.`;
  if (!run.resume || run.problem) return null;
  const resumed = whenResumed(run);
  const goesOn = run.submitted ? "by itself, on a worker." : resumed;
  if (needs.includes("held")) return ["Once nothing holds it back, the run goes on ", goesOn];
  if (needs.length) return ["After the wait, the run goes on ", goesOn];
  return {
    queued: "It is waiting for a worker to take it.",
    paused: [run.timed_out.length ? `The time is up for ${run.timed_out.join(", ")}.` : "All is decided.", " The run goes on ", goesOn],
    crashed: ["The process that ran this has gone. The run goes on ", goesOn],
    cancelled: ["It was cancelled, so nothing is left to approve. It goes on only ", resumed],
  }[run.status];
}

function decision(made, run) {
  const isAhead = !made.is_over && run.status !== "done";
  const effect = made.is_void ? "It no longer counts: the run was cancelled, or the call was asked about again." : isAhead && VERDICTS[made.verdict];
  const names = made.by.map((name, n) => [n > 0 && " and ", h("bdi", {}, name)]);
  return h("div.decision", { "data-key": made.id },
    badge(made.is_void ? "voided" : made.verdict),
    h("div", {},
      h("p", {}, h("code", {}, h("strong", {}, made.tool), " ", isolated(made.call))),
      made.edited && h("p", {}, "Edited. The model had asked for ", h("code", {}, isolated(made.edited))),
      made.result && h("p", {}, "With the result ", h("code", {}, isolated(made.result))),
      made.reason && h("p", {}, "Reason: ", h("q", { dir: "auto" }, made.reason)),
      h("p.muted", {}, "by ", names, ", ", moment(Date.parse(made.at) / 1000), ". ", effect)));
}

function decisionsCard(run) {
  const next = nextStep(run);
  return (next || run.decisions.length > 0) && h("section.card.decisions", { role: "status" },
    run.decisions.map((made) => decision(made, run)),
    next && h("p.next", {}, next));
}

/** What went wrong in a run that its status does not tell. */
function attentionCard(run) {
  return run.attention && h("section.card.attention", {}, h("h2", {}, "This run needs attention"), h("p.prose", {}, run.attention));
}

/** Why a resume was refused. */
function problemCard(run) {
  const remedy = run.submitted
    ? "It is set aside, and nothing is lost. A worker tries it again later, and as soon as one starts with new code."
    : "It was left as it was. Resume it again once the code is mended.";
  return run.problem && h("section.card.problem", {},
    h("h2", {}, "This run cannot be resumed as it is"), h("p.prose", {}, run.problem), run.status !== "failed" && h("p.muted", {}, remedy));
}
