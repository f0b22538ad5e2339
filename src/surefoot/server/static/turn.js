// One turn of the conversation: the user's message, the answer with its calls and cards, and how it ended.
import { request, segment } from "./api.js";
import { NodeCache, element, markdown, moment, quietButton, setChildren } from "./dom.js";

const CALL_STATES = { waiting: "waiting", in_doubt: "outcome unknown" }; // The others are shown as they are named.
const STOP_REASONS = {
  length: "The answer was cut off at its length limit.",
  max_turns: "The assistant ran out of steps, so this answer may be incomplete.",
  stall: "The assistant got stuck, so this answer may be incomplete.",
};
const DELAYED = "The model, or a service that it needs, cannot be reached just now. Your message is kept, and is tried again.";
const PREVIEW_WIDTH = 440; // Pixels of a canvas that is shown at half that.

export const isUnderWay = (turn) => ["queued", "running"].includes(turn.status);
const cardsOf = (turn) => turn.parts.flatMap((part) => part.cards ?? []);
export const hasOpenCard = (turn) => cardsOf(turn).some((card) => card.state === "open");
export const filePath = (turn, number) => `runs/${segment(turn.run_id)}/files/${number}`;

/** Keep the element of a card, and tell it what the card says now. */
export function showCard(node, card) {
  const text = JSON.stringify(card);
  if (node.getAttribute("card") !== text) node.setAttribute("card", text);
  return node;
}

export class TurnView {
  node = element("article", { className: "turn" });
  #answer = element("div", { className: "answer" });
  #nodes = new NodeCache();
  #actions;

  /** `actions` has `edit`, `retry` and `cancel`, which each take the turn, and `complain`, which takes an error. */
  constructor(actions) {
    this.#actions = actions;
  }

  /** Show the turn. Returns the news since it was last shown, as `{text, node}`, if there is any. */
  show(turn, { isLast, isInLine }) {
    const before = this.turn;
    this.turn = turn;
    const message = this.#nodes.get("message", [turn.text, turn.files], () => this.#message());
    const ending = this.#nodes.get("ending", [{ ...turn, parts: hasOpenCard(turn) }, isLast, isInLine], () => this.#ending(isLast, isInLine));
    setChildren(this.#answer, [...turn.parts.flatMap((part) => this.#nodesOf(part)), ending]);
    this.#answer.ariaBusy = String(isUnderWay(turn) && !isInLine && !turn.is_delayed);
    setChildren(this.node, [message, this.#answer]);
    return before && this.#news(before);
  }

  #message() {
    const { text, files } = this.turn;
    const edit = quietButton("Edit", () => this.#actions.edit(this.turn));
    edit.ariaLabel = "Edit what you wrote";
    return element("div", { className: "message" },
      files.length > 0 && element("ul", { className: "files" }, files.map((file, number) => this.#file(file, number))),
      text && element("p", { className: "user", dir: "auto" }, text),
      edit);
  }

  /** An <img> or a link could not send the token, so the file is fetched. */
  #file(file, number) {
    const name = element("bdi", {}, file.name);
    if (file.link?.startsWith("https://")) {
      // It gets no preview, since the page loads nothing from other sites. As in an answer, the link shows its address.
      const { href } = element("a", { href: file.link }); // The browser spells it out in ASCII.
      return element("li", {}, name, markdown({ tag: "a", href, children: [href] }));
    }
    if (!file.is_kept) return element("li", {}, name);
    const fetched = async () => (await request(filePath(this.turn, number), { redirect: "error" })).blob();
    const save = async () => {
      const href = URL.createObjectURL(await fetched());
      element("a", { href, download: file.name }).click();
      URL.revokeObjectURL(href);
    };
    const button = quietButton(name, () => save().catch(this.#actions.complain));
    if (file.media_type.startsWith("image/")) {
      const canvas = element("canvas", { width: PREVIEW_WIDTH, height: PREVIEW_WIDTH / 2 });
      button.prepend(canvas);
      fetched().then((blob) => drawPreview(canvas, blob)).catch(() => {}); // Its name is still there.
    }
    return element("li", {}, button);
  }

  #nodesOf(part) {
    if (part.type === "text") {
      return this.#nodes.get(`text ${part.id}`, part.text, () => element("div", { className: "assistant" }, part.elements.map(markdown)));
    }
    const state = part.state === "running" ? "" : ` · ${CALL_STATES[part.state] ?? part.state}`;
    const line = this.#nodes.get(keyOf(part), null, () => element("p", { className: "tool" }));
    line.textContent = part.tool + state;
    line.dataset.state = part.state;
    return [line, ...part.cards.map((card) => showCard(this.#cardNode(card), card))];
  }

  #cardNode(card) {
    return this.#nodes.get(`card ${card.id}`, null, () => element("surefoot-card"));
  }

  #ending(isLast, isInLine) {
    const { turn } = this;
    const line = (className, text, button) => element("p", { className: `ending ${className}` }, text, button && " ", button);
    if (turn.status === "cancelled") return line("muted", "Stopped.");
    if (turn.error) {
      const resets = turn.error.resets_at ? ` It resets on ${moment(turn.error.resets_at)}.` : "";
      const mayRetry = turn.status === "failed" && isLast;
      return line("problem", turn.error.message + resets, mayRetry && quietButton("Try again", () => this.#actions.retry(this.turn)));
    }
    if (turn.is_delayed) return line("muted", DELAYED);
    if (isInLine) {
      const isNew = turn.parts.length === 0;
      return line("muted", "Waiting for the answer before it.", isNew && quietButton("Cancel this one", () => this.#actions.cancel(this.turn)));
    }
    return turn.stop_reason in STOP_REASONS ? line("muted", STOP_REASONS[turn.stop_reason]) : null;
  }

  #news(before) {
    const { turn } = this;
    const known = new Set(cardsOf(before).map((card) => card.id));
    const asked = cardsOf(turn).find((card) => card.state === "open" && !known.has(card.id));
    if (asked) return { text: asked.prompt ? "You have a question" : `${asked.tool} is waiting`, node: this.#cardNode(asked) };
    const stateBefore = new Map(before.parts.map((part) => [keyOf(part), part.state]));
    const settled = turn.parts.find((part) =>
      part.cards?.length && !["running", "waiting"].includes(part.state) && stateBefore.get(keyOf(part)) !== part.state);
    if (settled) return { text: this.#nodesOf(settled)[0].textContent, node: this.#cardNode(settled.cards.at(-1)) };
    if (turn.status === before.status || cardsOf(turn).length) return null;
    const text = { done: "There is a new answer", failed: "An answer has failed" }[turn.status];
    const isAbove = this.node.getBoundingClientRect().top < 0; // Then the reader has gone past it, or later ones have.
    return text && !isAbove && { text, node: this.#answer };
  }
}

const keyOf = (call) => `call ${call.id} ${call.call_id}`;

async function drawPreview(canvas, blob) {
  const image = await createImageBitmap(blob);
  const scale = Math.min(canvas.width / image.width, canvas.height / image.height);
  const width = image.width * scale;
  const height = image.height * scale;
  canvas.getContext("2d").drawImage(image, (canvas.width - width) / 2, (canvas.height - height) / 2, width, height);
}
