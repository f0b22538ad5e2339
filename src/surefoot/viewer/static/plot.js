// Pass rate against cost, with a marker for each evaluation and a line for its 95% interval.
"use strict";

const PLOT_HEIGHT = 200;
const NARROWEST_PLOT = 200;
const MARKER_RADIUS = 9;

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

/** The place nearest to a point where a marker covers none of those that are placed, within the plot. */
function freePlace(point, placed, width) {
  const step = 2 * MARKER_RADIUS + 2;
  const isFree = ({ x, y }) => x >= 0 && x <= width && y >= 0 && y <= PLOT_HEIGHT &&
    placed.every((other) => Math.hypot(other.x - x, other.y - y) >= step - 0.1);
  for (let ring = 0; ring * step < width; ring++) {
    const count = Math.max(1, 6 * ring);
    const around = Array.from({ length: count }, (_, n) => ({
      x: point.x + ring * step * Math.cos((2 * Math.PI * n) / count),
      y: point.y + ring * step * Math.sin((2 * Math.PI * n) / count),
    }));
    const place = around.find(isFree);
    if (place) return place;
  }
  return point;
}

/**
 * Each evaluation has a numbered marker, which the legend names. One that would cover another stands beside it, with
 * a line to its true place. `roles` marks evaluations by name, as "this" or "baseline".
 */
function costPlot(evaluations, roles = new Map()) {
  const ticks = costTicks(Math.max(...evaluations.map((each) => each.cost_per_trial)));
  const width = document.querySelector(".plot svg")?.clientWidth || NARROWEST_PLOT;
  if (!document.querySelector(".plot svg")) queueMicrotask(render); // Again, once its width is known.
  const x = (cost) => (ticks.length > 1 ? (width * cost) / ticks.at(-1) : 0);
  const y = (share) => (1 - share) * PLOT_HEIGHT;
  const roleOf = (each) => roles.get(each.name) ?? (roles.size ? "other" : "this");
  const summary = (each) => `${percent(each.pass_rate)} at ${smallDollars(each.cost_per_trial)} a trial`;
  const points = evaluations.map((each) => ({ x: x(each.cost_per_trial), y: y(each.pass_rate) }));
  const markers = [];
  for (const point of points) markers.push(freePlace(point, markers, width));

  const lines = (each, n) => h("g.range", { "data-key": each.name, "data-role": roleOf(each) },
    h("line", { x1: points[n].x, x2: points[n].x, y1: y(each.interval[0]), y2: y(each.interval[1]) }),
    h("line", { x1: points[n].x, x2: markers[n].x, y1: points[n].y, y2: markers[n].y }));

  const marker = (each, n) => h("g.point", { "data-key": each.name, "data-role": roleOf(each) },
    h("title", {}, `${each.name}: ${summary(each)}`),
    h("circle", { cx: markers[n].x, cy: markers[n].y, r: MARKER_RADIUS }),
    h("text", { x: markers[n].x, y: markers[n].y }, String(n + 1)));

  const legendEntry = (each, n) => h("li", { "data-key": each.name, "data-role": roleOf(each), title: summary(each) },
    h("span.marker", {}, String(n + 1)), h("bdi", {}, each.name));

  return h("figure.card.plot", {},
    h("figcaption", {}, h("h2", {}, "Pass rate against cost per trial"), h("span.muted", {}, "Upright lines are 95% intervals")),
    h("svg", { height: PLOT_HEIGHT, role: "img", "aria-label": "Pass rate against cost per trial. The tables have the same figures." },
      [0, 0.25, 0.5, 0.75, 1].map((share) => [
        h("line.grid", { x1: 0, x2: "100%", y1: y(share), y2: y(share) }),
        h("text.tick", { x: -12, y: y(share) + 4, "text-anchor": "end" }, percent(share))]),
      ticks.map((cost) => h("text.tick", { x: x(cost), y: PLOT_HEIGHT + 22, "text-anchor": "middle" }, smallDollars(cost))),
      evaluations.map(lines),
      evaluations.map(marker)),
    h("ol.legend", {}, evaluations.map(legendEntry)));
}
