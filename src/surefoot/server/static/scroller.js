// Scrolling that follows a growing conversation, but never moves a card under the pointer.

const NEAR_THE_END = 60; // Pixels.
const AFTER_A_CLICK = 1500; // Milliseconds in which even a decided card stays where it is.

let pointer = null;
let clickedAt = -Infinity;
addEventListener("pointermove", (event) => (pointer = event), true);
addEventListener("pointerdown", (event) => {
  pointer = event;
  clickedAt = event.timeStamp;
}, true);
addEventListener("keydown", () => (pointer = null), true); // Whoever types is not about to click.

export class Scroller {
  #isFollowing;
  #ownPosition = 0; // Where this class last scrolled to, to tell that from the reader's scrolling.

  /** `content` is the element that grows, within the element `viewport` that scrolls. */
  constructor(viewport, content, { follows }) {
    this.viewport = viewport;
    this.content = content;
    this.#isFollowing = follows;
    viewport.addEventListener("scroll", () => {
      if (follows && viewport.scrollTop !== this.#ownPosition) this.#isFollowing = this.#roomBelow() < NEAR_THE_END;
    });
  }

  /** Make a change to the content. */
  change(makeChange) {
    const anchors = this.#anchors().map((node) => ({ node, top: node.getBoundingClientRect().top }));
    makeChange();
    const anchor = anchors.find(({ node }) => node.isConnected);
    if (anchor) {
      this.#scrollBy(anchor.node.getBoundingClientRect().top - anchor.top);
    } else if (this.#isFollowing) {
      this.content.style.padding = "";
      this.#scrollBy(this.#roomBelow());
    }
  }

  /** Go to the end, and stay there. */
  follow() {
    this.#isFollowing = true;
    this.change(() => {});
  }

  shows(node) {
    const outer = this.viewport.getBoundingClientRect();
    const inner = node.getBoundingClientRect();
    return inner.bottom > outer.top + 8 && inner.top < outer.bottom - 8;
  }

  #roomBelow() {
    return this.viewport.scrollHeight - this.viewport.scrollTop - this.viewport.clientHeight;
  }

  /** What has to stay where it is: the thing under the pointer or, should that go, the card that it is on. */
  #anchors() {
    const under = pointer && document.elementFromPoint(pointer.clientX, pointer.clientY);
    const card = under?.closest("surefoot-card");
    if (!card || !this.content.contains(card)) return [];
    const mayBeClicked = this.content.querySelector("surefoot-card button") || performance.now() - clickedAt < AFTER_A_CLICK;
    return mayBeClicked ? [under, card] : [];
  }

  /** Where there is no room to scroll so far, padding makes some. */
  #scrollBy(distance) {
    const { viewport, content } = this;
    const target = viewport.scrollTop + distance;
    const pad = (side, pixels) => (content.style[side] = `${parseFloat(content.style[side] || 0) + pixels}px`);
    if (target < -1) pad("paddingTop", -target);
    if (distance > this.#roomBelow() + 1) {
      const unfilled = Math.max(0, viewport.getBoundingClientRect().bottom - content.getBoundingClientRect().bottom);
      pad("paddingBottom", distance + unfilled);
    }
    viewport.scrollTop = target;
    this.#ownPosition = viewport.scrollTop;
  }
}
