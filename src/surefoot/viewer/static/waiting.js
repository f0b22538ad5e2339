// The cards on a page. A decision cannot be taken back, so no card may move under a click: a settled card keeps its
// place, a new one comes last, and whatever grows above the pointer is made up for by scrolling.
"use strict";

const MOST_CARDS = 1000;
const REACTION_MS = 600; // A click this soon after a card has moved was aimed at whatever was there before.

SurefootCard.send = (choice) => api("decide", {}, choice);

const keyOf = ({ card }) => JSON.stringify([card.run, card.id]);
const requester = ({ requested_by }) => requested_by && [" · requested by ", h("bdi", {}, requested_by)];

/** The cards that a page has shown, in their order. Each is a Waiting of waiting.py, or null once it is gone. */
class ShownCards {
  #items = new Map();

  /** Take in the items that are open now, and ask what has become of the others. */
  async update(open) {
    const openKeys = new Set(open.map(keyOf));
    const others = [...this.#items.keys()].filter((key) => this.#items.get(key) && !openKeys.has(key)).slice(-MOST_CARDS);
    const found = others.length ? await api("cards", {}, { keys: others.map((key) => JSON.parse(key)) }) : [];
    for (const [n, key] of others.entries()) {
      if (this.#items.has(key)) this.#items.set(key, found[n]); // The reader may have cleared it meanwhile.
    }
    for (const item of open) this.#items.set(keyOf(item), item);
  }

  get hasSettled() {
    return [...this.#items.values()].some((item) => item?.card.state !== "open");
  }

  clearSettled() {
    for (const [key, item] of this.#items) if (item?.card.state !== "open") this.#items.delete(key);
  }

  /** `caption(item)` gives what stands above a card. */
  view(caption) {
    return [...this.#items].map(([key, item]) => {
      if (!item) return h("article.pending", { "data-key": key }, h("p.card.empty", {}, "This no longer waits, or its run has been deleted."));
      return h("article.pending", { "data-key": key, "data-state": item.card.state },
        h("div.caption", {}, caption(item)),
        h("surefoot-card", { card: JSON.stringify(item.card) }));
    });
  }
}

let pointerY = null; // In the window.
let movedAt = -Infinity;
const places = new WeakMap(); // Each card's last measurement.

/** `top` is in the document. `buttonsTop` is where an open card's controls begin, which is what a click aims at. */
function measure(card) {
  const { top, width, height } = card.getBoundingClientRect();
  const controls = card.querySelector(".actions:not(:empty)");
  return { top: top + scrollY, width, height, buttonsTop: controls && controls.getBoundingClientRect().top + scrollY };
}

/** How far a card has moved down. Its controls also move if a line is added above them, such as another's approval. */
function shiftOf(before, now) {
  if (before?.width !== now.width) return 0; // It is new, or the reader has resized the window.
  return before.buttonsTop && now.buttonsTop ? now.buttonsTop - before.buttonsTop : now.top - before.top;
}

/** Called whenever the layout may have changed, before it is painted. */
function keepCardsStill() {
  const cards = [...document.querySelectorAll(".pending")];
  const heights = cards.map((card) => places.get(card)?.width === card.getBoundingClientRect().width && places.get(card).height);
  cards.forEach((card, n) => (card.style.minHeight = heights[n] ? `${heights[n]}px` : "")); // No card shrinks.

  const moves = [];
  for (const card of cards) {
    const before = places.get(card);
    const now = measure(card);
    const shift = shiftOf(before, now);
    if (Math.abs(shift) >= 1) moves.push({ before, now, shift });
    places.set(card, now);
  }

  const scrolledFrom = scrollY;
  const spans = ({ top, height }, from, to) => top <= scrolledFrom + to && top + height >= scrolledFrom + from;
  const aimedAt = pointerY !== null && moves.find(({ before }) => spans(before, pointerY, pointerY));
  if (aimedAt) scrollBy(0, aimedAt.shift);
  // The page may be too short to scroll that far. And a finger gives no sign of where it is about to land.
  const isMadeUpFor = aimedAt && Math.abs(scrollY - scrolledFrom - aimedAt.shift) < 1;
  if (!isMadeUpFor && moves.some(({ now }) => spans(now, 0, innerHeight))) movedAt = performance.now();
}

addEventListener("pointermove", (event) => (pointerY = event.pointerType === "touch" ? null : event.clientY));
addEventListener("click", (event) => {
  const isByPointer = event.detail > 0;
  if (isByPointer && event.target.closest?.("surefoot-card button") && performance.now() - movedAt < REACTION_MS) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });
new ResizeObserver(keepCardsStill).observe(document.body);
