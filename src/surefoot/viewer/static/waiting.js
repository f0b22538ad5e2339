// The cards on a page. A decision cannot be taken back, so no card may move under a click: a settled card keeps its
// place, a new one comes last, and whatever grows above the pointer is made up for by scrolling.
"use strict";

const MOST_CARDS = 1000;
const REACTION_MS = 600; // A click this soon after a card has moved was aimed at whatever was there before.

SurefootCard.send = (choice) => api("decide", {}, choice);

const keyOf = ({ card }) => JSON.stringify([card.run, card.id]);

/** The cards that a page has shown, in their order. Each is a Waiting of waiting.py, or null once it is gone. */
class ShownCards {
  #items = new Map();

  /** Take in the items that are open now, and ask what has become of the others. */
  async update(open) {
    const openKeys = new Set(open.map(keyOf));
    const others = [...this.#items.keys()].filter((key) => this.#items.get(key) && !openKeys.has(key)).slice(-MOST_CARDS);
    const found = others.length ? await api("cards", {}, { keys: others.map((key) => JSON.parse(key)) }) : [];
    others.forEach((key, n) => this.#items.set(key, found[n]));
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
const places = new WeakMap(); // Where each card was last seen in the document, and the greatest height that it has had.

/** Called whenever the layout may have changed, before it is painted. */
function keepCardsStill() {
  const cards = [...document.querySelectorAll(".pending")];
  for (const card of cards) {
    const before = places.get(card);
    const isSameWidth = before?.width === card.offsetWidth;
    card.style.minHeight = isSameWidth ? `${before.height}px` : "";
  }
  const boxes = cards.map((card) => card.getBoundingClientRect());
  const moved = cards.flatMap((card, n) => {
    const before = places.get(card);
    const { width, height, top } = boxes[n];
    places.set(card, { top: top + scrollY, height, width: card.offsetWidth });
    const shift = before && Math.abs(before.width - width) < 1 ? top + scrollY - before.top : 0;
    return Math.abs(shift) >= 1 ? [{ shift, top, height }] : [];
  });
  const isAimedAt = (top, height) => pointerY !== null && top <= pointerY && pointerY <= top + height;
  const aimedAt = moved.find(({ shift, top, height }) => isAimedAt(top - shift, height));
  const scrolledFrom = scrollY;
  if (aimedAt) scrollBy(0, aimedAt.shift);
  // The page may be too short to scroll that far. And a finger gives no sign of where it is about to land.
  const isMadeUpFor = aimedAt && Math.abs(scrollY - scrolledFrom - aimedAt.shift) < 1;
  const isInView = ({ top, height }) => top < innerHeight && top + height > 0;
  if (!isMadeUpFor && moved.some(isInView)) movedAt = performance.now();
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
