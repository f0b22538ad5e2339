// A plan as a graph: each step stands one column to the right of the last step that it depends on.
"use strict";

const BOX = { width: 232, height: 78, lane: 6, gapX: 52, gapY: 12, margin: 4 };

/** Columns of boxes. An arrow that skips columns gets an empty lane in each, so that it never runs behind a step. */
function layOut(steps) {
  const byId = new Map(steps.map((step) => [step.id, step]));
  const chains = new Map(); // By step id: its box, then its lanes.
  const columns = [];
  const add = (box) => ((columns[box.column] ??= []).push(box), box);

  function place(step) {
    if (!chains.has(step.id)) {
      chains.set(step.id, []); // Redaction can give two steps one id, and so make a cycle.
      const needs = step.depends_on.map((id) => place(byId.get(id))).filter((chain) => chain.length);
      const column = Math.max(0, ...needs.map(([box]) => box.column + 1));
      for (const chain of needs) {
        while (chain.at(-1).column < column - 1) {
          chain.push(add({ column: chain.at(-1).column + 1, height: BOX.lane, from: [chain.at(-1)] }));
        }
      }
      const from = needs.map((chain) => chain[column - 1 - chain[0].column]);
      chains.get(step.id).push(add({ step, column, height: BOX.height, from }));
    }
    return chains.get(step.id);
  }
  steps.forEach(place);

  const heightOf = (column) => column.reduce((sum, box) => sum + box.height + BOX.gapY, -BOX.gapY);
  const pull = (box) => box.from.reduce((sum, source) => sum + source.y / box.from.length, 0);
  const height = Math.max(0, ...columns.map(heightOf)) + 2 * BOX.margin;
  for (const column of columns) {
    let top = (height - heightOf(column)) / 2;
    for (const box of column.sort((a, b) => pull(a) - pull(b))) {
      box.x = BOX.margin + box.column * (BOX.width + BOX.gapX);
      box.y = top + box.height / 2;
      top += box.height + BOX.gapY;
    }
  }
  return { boxes: columns.flat(), height, width: Math.max(0, columns.length * (BOX.width + BOX.gapX) - BOX.gapX) + 2 * BOX.margin };
}

function planGraph(plan, reveal) {
  const { boxes, width, height } = layOut(plan.steps);
  const arrows = boxes.flatMap((box) => box.from.map((source) => {
    const middle = box.x - BOX.gapX / 2;
    const end = box.step ? "m-6 -4l6 4l-6 4" : `h${BOX.width}`;
    return h("path", { d: `M${source.x + BOX.width} ${source.y}C${middle} ${source.y} ${middle} ${box.y} ${box.x - 8} ${box.y}h8${end}` });
  }));
  const nodes = boxes.filter((box) => box.step).map(({ step, x, y }) =>
    h("foreignObject", { x, y: y - BOX.height / 2, width: BOX.width, height: BOX.height, "data-key": step.id },
      h("button.node", {
        "data-status": step.status,
        "data-address": step.address,
        "aria-disabled": !step.address && "true",
        title: step.description + (step.depends_on.length ? ` (after ${step.depends_on.join(", ")})` : ""),
        onclick: ({ currentTarget: { dataset } }) => dataset.address && reveal(dataset.address),
      }, h("span.top", {}, h("strong", {}, step.id), badge(step.status)), h("span.about", {}, step.description))));
  return h("div.card.graph", {}, h("svg", { width, height, role: "group", "aria-label": "Steps of the plan" }, arrows, nodes));
}
