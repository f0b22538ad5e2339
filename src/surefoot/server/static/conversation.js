// The open conversation. It shows only what the server has stored, so a reload shows the same.
import { Alarm, eventsOf, segment } from "./api.js";
import { byId, element, setChildren } from "./dom.js";
import { Scroller } from "./scroller.js";
import { TurnView, hasOpenCard, isUnderWay } from "./turn.js";

const WHILE_IDLE = 2; // Seconds between two looks, when no turn is under way.
const AFTER_AN_ERROR = 1;

/** The turn that is being answered, or is the next to be. */
const currentOf = (turns) => turns.find((turn) => turn.status === "running") ?? turns.find(isUnderWay);

export class Conversation {
  scroller = new Scroller(document.querySelector("main"), byId("log"), { follows: true });
  loaded = Promise.withResolvers();
  #views = new Map(); // By run id, oldest first.
  #sending = new Map(); // The messages that have been posted and not yet come back, each with its run's id if known.
  #lastEventId = "";
  #alarm = new Alarm();
  #stream = new AbortController();
  #id;
  #page;

  /** `page` has the actions of a TurnView, and is told of `changed()`, `news({text, node})` and `connected(error)`. */
  constructor(id, page) {
    this.#id = id;
    this.#page = page;
    // A browser has only six connections to a site, so a tab that nobody looks at holds none.
    document.addEventListener("visibilitychange", () => (document.hidden ? this.#stream.abort() : this.refresh()));
  }

  get turns() {
    return [...this.#views.values()].map((view) => view.turn);
  }

  /** The turn that Stop would stop. Stopping one that has an open card would withdraw that too, so it is not offered. */
  get stoppable() {
    const turn = this.#current;
    return turn && !hasOpenCard(turn) ? turn : null;
  }

  /** Whether an answer is awaited, and nothing says why it has yet to come. */
  get isWaitingForAnswer() {
    return Boolean(this.#current) && !this.#current.is_delayed && !this.#current.error;
  }

  get #current() {
    return currentOf(this.turns);
  }

  refresh() {
    this.#alarm.wake();
  }

  /** Show a message until its turn comes from the server. Returns a function to call with its run's id, or null. */
  showSending(text) {
    const node = element("p", { className: "sending", dir: "auto" }, text || "…");
    this.#sending.set(node, null);
    for (const card of byId("log").querySelectorAll("surefoot-card")) card.shrink();
    this.#draw();
    this.scroller.follow();
    return (runId) => {
      if (runId) this.#sending.set(node, runId);
      else this.#sending.delete(node);
      this.#draw();
      this.refresh();
    };
  }

  /** Keep it up to date, over one stream at most. */
  async follow() {
    for (;;) {
      let pause = WHILE_IDLE;
      try {
        if (!document.hidden) await this.#readStream();
        if (this.#current && !document.hidden) pause = 0.2;
      } catch (error) {
        if (!this.#stream.signal.aborted) this.#page.connected(error);
        pause = AFTER_AN_ERROR;
      }
      await this.#alarm.sleep(pause);
    }
  }

  async #readStream() {
    this.#stream = new AbortController();
    const path = `conversations/${segment(this.#id)}/events`;
    for await (const { id, data } of eventsOf(path, this.#lastEventId, this.#stream.signal)) {
      this.#page.connected();
      const changed = new Map(data.turns.map((turn) => [turn.run_id, turn]));
      const known = data.order.filter((runId) => changed.has(runId) || this.#views.has(runId));
      this.#lastEventId = known.length === data.order.length ? id : "";
      this.#views = new Map(known.map((runId) => [runId, this.#views.get(runId) ?? new TurnView(this.#page)]));
      this.#draw(changed);
      this.loaded.resolve();
    }
    this.#page.connected();
  }

  #draw(changed = new Map()) {
    const views = [...this.#views.values()];
    const turns = [...this.#views].map(([runId, view]) => changed.get(runId) ?? view.turn);
    const current = currentOf(turns);
    for (const [node, runId] of this.#sending) if (this.#views.has(runId)) this.#sending.delete(node);
    let news = [];
    this.scroller.change(() => {
      news = turns.map((turn, n) => views[n].show(turn, { isLast: n === turns.length - 1, isInLine: isUnderWay(turn) && turn !== current }));
      setChildren(byId("log"), [...views.map((view) => view.node), ...this.#sending.keys()]);
      this.#page.changed();
    });
    for (const each of news) if (each && !this.scroller.shows(each.node)) this.#page.news(each);
  }
}
