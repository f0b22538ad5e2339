// Pass rate against cost, with a dot for each evaluation and a line for its 95% interval.
"use strict";

const PLOT_HEIGHT = 200;
const LABEL_HEIGHT = 15;
const MOST_LABELS = 8;

const percent = (share) => `${(share * 100).toFixed(1).replace(/\.0$/, "")}%`;

/** Dollars to three significant digits, since a trial often costs less than a hundredth of a cent. */
const smallDollars = (amount) => `$${amount.toLocaleString("en", { maximumSignificantDigits: 3 })}`.replace(/\.\d$/, "$&0");

/** Round values from zero to a little past `most`. */
function costTicks(most) {
  if (!most) return [0];
  const power = 10 ** Math.floor(Math.log10(most / 3));
  const step = [1, 2, 5, 10].map((n) => n * power).find((size) => size * 4 > most * 1.05);
  return Array.from({ length: Math.floor((most * 1.05) / step) + 2 }, (_, n) => n * step);
}

/** `roles` marks evaluations by name, as "this" or "baseline". They are always labelled, and the newest others too. */
function costPlot(evaluations, roles = new Map()) {
  const ticks = costTicks(Math.max(...evaluations.map((each) => each.cost_per_trial)));
  const x = (cost) => (ticks.length > 1 ? (100 * cost) / ticks.at(-1) : 0);
  const y = (share) => (1 - share) * PLOT_HEIGHT;
  const ranked = evaluations.toSorted((a, b) => roles.has(b.name) - roles.has(a.name));
  const labels = [];

  function label(each) {
    const left = x(each.cost_per_trial);
    const taken = (top) => labels.some((other) => Math.abs(other.left - left) < 45 && Math.abs(other.top - top) < LABEL_HEIGHT);
    const towardsMiddle = each.pass_rate > 0.5 ? LABEL_HEIGHT : -LABEL_HEIGHT;
    let top = Math.min(y(each.pass_rate) + 4, PLOT_HEIGHT - 4);
    while (taken(top)) top += towardsMiddle;
    labels.push({ left, top });
    const name = each.name.length > 20 ? `${each.name.slice(0, 19)}…` : each.name;
    return h("text.tag", { x: `${left}%`, y: top, dx: left > 55 ? -9 : 9, "text-anchor": left > 55 ? "end" : "start" }, name);
  }

  function dot(each, rank) {
    const at = `${x(each.cost_per_trial)}%`;
    return h("g.point", { "data-key": each.name, "data-role": roles.get(each.name) ?? (roles.size ? "other" : "this") },
      h("title", {}, `${each.name}: ${percent(each.pass_rate)} at ${smallDollars(each.cost_per_trial)} a trial`),
      h("line", { x1: at, x2: at, y1: y(each.interval[0]), y2: y(each.interval[1]) }),
      h("circle", { cx: at, cy: y(each.pass_rate), r: 5 }),
      rank < MOST_LABELS && label(each));
  }

  return h("figure.card.plot", {},
    h("figcaption", {}, h("h2", {}, "Pass rate against cost per trial"), h("span.muted", {}, "Lines are 95% intervals")),
    h("svg", { height: PLOT_HEIGHT, role: "img", "aria-label": "Pass rate against cost per trial. The tables have the same figures." },
      [0, 0.25, 0.5, 0.75, 1].map((share) => [
        h("line.grid", { x1: 0, x2: "100%", y1: y(share), y2: y(share) }),
        h("text.tick", { x: -10, y: y(share) + 4, "text-anchor": "end" }, percent(share))]),
      ticks.map((cost) => h("text.tick", { x: `${x(cost)}%`, y: PLOT_HEIGHT + 20, "text-anchor": "middle" }, smallDollars(cost))),
      ranked.map(dot).reverse()));
}
