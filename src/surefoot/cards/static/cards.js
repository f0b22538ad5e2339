// <surefoot-card card="JSON">: something that a run waits for, and the forms that decide it.
//
// The JSON is a Card, as card.py makes it. A page sets `SurefootCard.send` to a function that posts a Choice and gives
// the ChoiceReply (deciding.py). The attribute `gone` says that the item no longer exists. A stored decision fires `decided`.
// Strings only ever become text nodes and property values. The script has no imports, so any page can load it.
"use strict";

{
  const HEADLINES = {
    approval: "needs approval",
    unknown_outcome: "may or may not have happened",
    signal: "is waiting for its result",
    timer: "is waiting for its time",
    held: "is on hold",
  };
  const OUTCOMES = {
    approved: "Approved",
    denied: "Declined",
    withdrawn: "Withdrawn",
    answered: "Answered",
    resolved: "It happened",
    rerun: "It did not happen, so it may run again",
    released: "The hold has ended",
    expired: "The time ran out",
    cancelled: "Cancelled",
    ended: "No longer waiting",
  };
  const REVIEWS = {
    edit: ["The call will run with these arguments.", "Approve with these"],
    resolve: ["The call is not repeated, and the run gets this as its result.", "Store this result"],
    rerun: ["The call will run again. If it did happen after all, it then happens twice.", "Run it again"],
  };
  const HINTS = { list: "One on each line", json: "As JSON" };
  const IN_DOUBT = "It started, and no result was recorded. If it moves money, the money may have gone. " +
    "Check the system that it acts on before you answer.";
  const MOST_RADIO_BUTTONS = 6;
  const DOUBLE_CLICK = { milliseconds: 700, pixels: 6 };
  const RIGHT_TO_LEFT = /[\p{Script=Arabic}\p{Script=Hebrew}\p{Script=Syriac}\p{Script=Thaana}\p{Script=Nko}]/u;

  let idsMade = 0;
  const newId = () => `surefoot-card-${++idsMade}`;

  function element(tag, properties, ...children) {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children.flat(Infinity).filter(Boolean));
    return node;
  }

  const paragraph = (className, ...children) => element("p", { className }, children);
  const button = (label, onclick, className = "") => element("button", { type: "button", className, onclick }, label);
  const submitButton = (label, className = "primary") => element("button", { className }, label);
  const buttonRow = (...buttons) => element("div", { className: "buttons" }, buttons);
  const moment = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

  function form(className, submit, ...children) {
    const onsubmit = (event) => {
      event.preventDefault();
      submit();
    };
    return element("form", { className, noValidate: true, onsubmit }, children);
  }

  /** Gives each quoted string its own direction. Otherwise Arabic within JSON would be read out of order. */
  function isolated(text) {
    if (!RIGHT_TO_LEFT.test(text)) return text;
    return text.split(/("(?:[^"\\\n]|\\.)*")/).map((part, n) => (n % 2 ? element("bdi", {}, part) : part));
  }

  /** A call in doubt: its key, what was tried, and what happens next. */
  function doubtOf({ key, tried, next_try, is_on_a_worker }) {
    const clock = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
    const attempts = tried.map(([at, what]) => element("li", {}, element("span", { className: "help" }, clock(at)), " ", element("bdi", {}, what)));
    const when = is_on_a_worker ? `at ${clock(next_try)}` : "when its run is resumed";
    return element("div", { className: "doubt" },
      key && paragraph("", element("span", { className: "help" }, "Idempotency key "), element("code", {}, key)),
      attempts.length > 0 && element("ol", { className: "tried", ariaLabel: "What was tried" }, attempts),
      paragraph("help", next_try ? `It may settle itself: it is tried again ${when}.` : "Nothing more is planned. Only a person can settle it now."));
  }

  function rowList(className, rows) {
    const pairs = rows.map((row) => [
      element("dt", {}, row.name),
      element("dd", {},
        element("span", { className: "value" }, isolated(row.shown)),
        row.note && [" ", element("span", { className: "note" }, row.note)]),
    ]);
    return rows.length > 0 && element("dl", { className }, pairs);
  }

  const nameList = (names) => names.map((name, n) => [n > 0 && " and ", element("bdi", {}, name)]);

  /** Who has approved, and who is still needed. */
  function tallyOf({ approvals, still_needed: count, roles }) {
    const people = `${count} ${approvals.length ? "more " : ""}${count === 1 ? "person" : "people"}`;
    const withRoles = roles.length ? ` with the role ${roles.join(" and ")}` : "";
    return [approvals.length > 0 && ["Approved by ", nameList(approvals), ". "], `It needs ${people}${withRoles}.`];
  }

  // The second half of a double click presses nothing on a card, whatever has come to lie under the pointer by then.
  let lastClick = null;
  addEventListener("click", (event) => {
    if (event.detail === 0) return; // It came from the keyboard.
    const pressed = event.target.closest?.("surefoot-card button");
    const isSamePlace = lastClick && Math.hypot(event.screenX - lastClick.screenX, event.screenY - lastClick.screenY) < DOUBLE_CLICK.pixels;
    // A touch screen does not always count its taps.
    const isRepeat = event.detail > 1 || (isSamePlace && event.timeStamp - lastClick.timeStamp < DOUBLE_CLICK.milliseconds && !pressed?.contains(lastClick.target));
    lastClick = event;
    if (pressed && isRepeat) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, true);

  /** One field of a form, with its label and a place for its error. */
  class FieldView {
    constructor(field) {
      this.field = field;
      this.error = element("p", { className: "field-error", id: newId(), role: "alert" });
      const help = field.help && element("p", { className: "help", id: newId() }, field.help);
      const isFewOptions = field.control === "choice" && field.is_required && field.options.length <= MOST_RADIO_BUTTONS;
      if (field.control === "choices" || isFewOptions) {
        this.inputs = this.#boxes();
        const labels = this.inputs.map((input, n) => element("label", { className: "check" }, input, field.options[n]));
        this.node = element("fieldset", { className: "field" }, element("legend", {}, field.label), help, labels, this.error);
      } else {
        const input = Object.assign(this.#input(), { id: newId(), value: field.initial, required: field.is_required });
        this.inputs = [input];
        if (!field.is_required && !field.initial) input.placeholder ||= "Optional";
        this.node = element("div", { className: "field" }, element("label", { htmlFor: input.id }, field.label), help, input, this.error);
      }
      for (const input of this.inputs) input.setAttribute("aria-describedby", [help?.id, this.error.id].join(" ").trim());
      this.untouched = JSON.stringify(this.value);
    }

    #boxes() {
      const { control, options, initial } = this.field;
      const shared = { type: control === "choices" ? "checkbox" : "radio", name: newId() };
      return options.map((_, n) => element("input", { ...shared, value: n, checked: [initial].flat().includes(String(n)) }));
    }

    #input() {
      const { control, options, initial } = this.field;
      if (control === "choice") {
        return element("select", {}, new Option(this.field.is_required ? "Choose…" : "None", ""), options.map((label, n) => new Option(label, n)));
      }
      if (control in HINTS || /[\r\n]/.test(initial)) {
        const rows = Math.min(Math.max(initial.split("\n").length, 2), 12);
        return element("textarea", { rows, placeholder: HINTS[control] ?? "", dir: "auto" });
      }
      // A number is typed as text: a browser's own control would silently make 12050 of "120,50".
      const type = { date: "date", datetime: "datetime-local", time: "time" }[control] ?? "text";
      return element("input", { type, autocomplete: "off", dir: "auto" });
    }

    get value() {
      const [first] = this.inputs;
      const checked = this.inputs.filter((input) => input.checked).map((input) => input.value);
      if (first.type === "checkbox") return checked;
      if (first.type === "radio") return checked[0] ?? "";
      if (first.validity.badInput) return "incomplete"; // Half a date would pass for none.
      if (first.type === "datetime-local" && first.value) return first.value + offsetOf(new Date(first.value));
      return first.value;
    }

    showError(text = "") {
      this.error.textContent = text;
      for (const input of this.inputs) input.ariaInvalid = text ? "true" : null;
    }
  }

  /** The reader's time zone at that date, such as "+05:30". */
  function offsetOf(date) {
    const minutes = Math.abs(date.getTimezoneOffset());
    const digits = (number) => String(Math.floor(number)).padStart(2, "0");
    return `${date.getTimezoneOffset() > 0 ? "-" : "+"}${digits(minutes / 60)}:${digits(minutes % 60)}`;
  }

  class SurefootCard extends HTMLElement {
    static observedAttributes = ["card", "gone"];
    static send = null;

    #card = null;
    #body = null;
    #facts = element("div", { className: "facts" });
    #actions = element("div", { className: "actions" });
    #problem = element("p", { className: "refusal", role: "alert" });
    #offered = ""; // What the controls were made for. They are kept while that stays the same, with what was typed.
    #fields = [];
    #isBusy = false;

    get card() {
      return this.#card;
    }

    /** Give up the height that it has kept. A page may call this at a moment when nobody is about to click. */
    shrink() {
      this.#body.style.minHeight = "";
    }

    attributeChangedCallback() {
      const card = JSON.parse(this.getAttribute("card"));
      if (!card) return;
      const isSameItem = this.#card?.id === card.id && this.#card.run === card.run;
      const isSettled = isSameItem && this.#card.state !== "open";
      if (isSettled && card.state === "open") return; // The page read this before the decision was stored.
      const hasEnded = this.hasAttribute("gone") && card.state === "open";
      this.#show(hasEnded ? { ...card, state: "ended", actions: [] } : card);
    }

    #show(card) {
      if (!this.#body) {
        this.#body = element("section", { className: "waiting-card", tabIndex: -1 }, this.#facts, this.#actions, this.#problem);
        this.append(this.#body);
      }
      const body = this.#body;
      const hadFocus = body.contains(document.activeElement);
      if (this.#card) this.#keepHeight();
      this.#card = card;
      Object.assign(body.dataset, { need: card.need, state: card.state });
      body.ariaLabel = card.prompt ?? card.tool;
      this.#facts.replaceChildren(...this.#factsOf(card).filter(Boolean));
      const offered = JSON.stringify([card.run, card.id, card.actions.filter((action) => action !== "withdraw"), card.fields]);
      if (offered !== this.#offered) {
        this.#problem.textContent = "";
        this.#offerActions();
      }
      this.#offered = offered;
      this.#offerWithdrawal();
      if (hadFocus && !body.contains(document.activeElement)) body.focus({ preventScroll: true });
    }

    /** A card never shrinks, or the next one would slide under the pointer. */
    #keepHeight() {
      this.#body.style.minHeight = `${this.#body.getBoundingClientRect().height}px`;
    }

    #factsOf(card) {
      const isOpen = card.state === "open";
      const isAnothers = card.need === "approval" && !card.actions.includes("deny");
      const headline = isAnothers ? "is waiting for approval" : HEADLINES[card.need];
      const title = card.prompt ?? [element("code", {}, card.tool), isOpen && ` ${headline}`];
      const deadline = { approval: "It is declined if nobody decides by", timer: "It is due at" }[card.need] ?? "It times out at";
      return [
        element("h2", { dir: "auto" }, title),
        isOpen && card.actions.includes("resolve") && paragraph("why", IN_DOUBT),
        card.reason && paragraph("why", isolated(card.reason)),
        isOpen && card.key && paragraph("", "It goes on when a signal is sent for ", element("code", {}, card.key), "."),
        rowList("arguments", card.arguments),
        rowList("answer", card.answer),
        isOpen && card.doubt && doubtOf(card.doubt),
        card.still_needed > 0 && element("p", { className: "tally", role: "status" }, tallyOf(card)),
        card.objection && paragraph("help", card.objection),
        isOpen && card.expires && paragraph("help", `${deadline} ${moment(card.expires)}.`),
        !isOpen && this.#outcomeOf(card),
      ];
    }

    #outcomeOf(card) {
      const isWait = ["signal", "timer"].includes(card.need) && card.state === "answered";
      const names = card.state === "approved" && card.approvals.length ? card.approvals : [card.decided_by];
      const by = card.decided_by && !isWait && [card.need === "unknown_outcome" ? ", says " : " by ", nameList(names)];
      const why = card.denial_reason && [" ", element("q", { dir: "auto" }, card.denial_reason)];
      return element("p", { className: "outcome", role: "status" }, isWait ? "It has come" : OUTCOMES[card.state], by, ".", why);
    }

    #offerActions() {
      const may = (action) => this.#card.actions.includes(action);
      this.#fields = this.#card.fields.map((field) => new FieldView(field));
      this.#actions.replaceChildren(...[
        may("answer") && this.#fieldsForm("answer", submitButton("Answer")),
        (may("approve") || may("edit")) && buttonRow(
          may("approve") && button("Approve", () => this.#send({ action: "approve" }), "primary"),
          may("edit") && button("Edit", () => this.#edit())),
        may("deny") && this.#denialForm(),
        may("resolve") && this.#resultForm(),
        may("rerun") && buttonRow(button("It did not happen", () => this.#send({ action: "rerun" }), "danger")),
      ].filter(Boolean));
    }

    #offerWithdrawal() {
      const offered = this.#body.querySelector(".withdraw");
      if (!this.#card.actions.includes("withdraw")) offered?.remove();
      else if (!offered) this.#problem.before(button("Withdraw this request", () => this.#send({ action: "withdraw" }), "withdraw"));
    }

    #denialForm() {
      const label = "Reason, if you decline";
      const reason = element("input", { ariaLabel: label, placeholder: label, autocomplete: "off", dir: "auto" });
      return form("line", () => this.#send({ action: "deny", text: reason.value }), reason, submitButton("Deny", "danger"));
    }

    #resultForm() {
      const result = element("input", { ariaLabel: "What it returned", placeholder: "What it returned", required: true, dir: "auto" });
      const isJson = element("input", { type: "checkbox" });
      const submit = () => result.reportValidity() && this.#send({ action: "resolve", text: result.value, is_json: isJson.checked });
      return form("line", submit, result, element("label", { className: "check" }, isJson, "JSON"), submitButton("It happened"));
    }

    #fieldsForm(action, ...buttons) {
      const submit = () => {
        const changed = this.#fields.filter((view) => JSON.stringify(view.value) !== view.untouched);
        this.#send({ action, fields: Object.fromEntries(changed.map((view) => [view.field.key, view.value])) });
      };
      return form("fields", submit, this.#fields.map((view) => view.node), buttonRow(buttons));
    }

    #edit() {
      const goBack = this.#stepTo(this.#fieldsForm("edit", submitButton("Review"), button("Cancel", () => goBack())));
      this.#fields[0].inputs[0].focus();
    }

    #review(choice, rows) {
      const [sentence, verb] = REVIEWS[choice.action];
      const confirm = button(verb, () => this.#send({ ...choice, is_confirmed: true }), "primary");
      const review = element("div", { className: "review", tabIndex: -1, role: "group", ariaLabel: "Check before it is stored" },
        paragraph("", sentence), rowList("arguments", rows), buttonRow(confirm, button("Back", () => goBack())));
      const goBack = this.#stepTo(review);
      review.focus({ preventScroll: true });
    }

    /** Show other controls in place of the present ones. Returns the function that brings those back. */
    #stepTo(node) {
      const earlier = [...this.#actions.children];
      const replace = (nodes) => {
        this.#keepHeight();
        this.#problem.textContent = "";
        this.#actions.replaceChildren(...nodes);
      };
      replace([node]);
      return () => {
        replace(earlier);
        this.#body.focus({ preventScroll: true });
      };
    }

    async #send(choice) {
      if (this.#isBusy) return;
      this.#isBusy = true;
      choice = { run: this.#card.run, pending: this.#card.id, version: this.#card.version, ...choice };
      try {
        const reply = await SurefootCard.send(choice, this);
        // The page may have shown the decision already, and more of what followed it.
        if (this.#card.state === "open") this.#show(reply.card);
        this.#keepHeight();
        this.#problem.textContent = reply.problem ?? "";
        for (const view of this.#fields) view.showError(reply.errors[view.field.key]);
        const misfit = this.#fields.find((view) => view.field.key in reply.errors);
        if (misfit) misfit.inputs[0].focus();
        else if (reply.review) this.#review(choice, reply.review);
        else if (!reply.problem) this.dispatchEvent(new CustomEvent("decided", { bubbles: true, detail: reply.card }));
      } catch (error) {
        this.#problem.textContent = error.message;
      } finally {
        this.#isBusy = false;
      }
    }
  }

  customElements.define("surefoot-card", SurefootCard);
  globalThis.SurefootCard = SurefootCard;
}
