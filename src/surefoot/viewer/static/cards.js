// An item that waits, and the forms that decide it. A decision cannot be taken back, so what was typed is shown first.
"use strict";

const HEADLINES = {
  approval: "needs approval",
  unknown_outcome: "may or may not have happened",
  question: "has a question",
  signal: "waits for a signal",
  timer: "waits for a timer",
};
const REVIEWS = {
  approve: ["The call will run with these arguments.", "Approve with these"],
  resolve: ["The call is not repeated, and the run gets this as its result.", "Store this result"],
  rerun: ["The call will run again. If it did happen after all, it then happens twice.", "Run it again"],
  answer: ["The run gets this answer.", "Send this answer"],
};

const cardKey = (item) => `${item.run} ${item.id}`;

function argumentList(all) {
  return all.length > 0 && h("dl.arguments", {}, all.map((each) => [
    h("dt", {}, each.name),
    h("dd", {}, h("span.value", {}, isolated(each.shown)), each.note && [" ", h("span.note", {}, each.note)])]));
}

/** Returns the function that draws a card. `decided(item, action)` is called once a decision is stored. */
function cardMaker(decided) {
  const drafts = new Map(); // By card: {isEditing, review: {choice, shown}, refusal, isBusy}.

  return function card(item, { about, aside } = {}) {
    const key = cardKey(item);
    if (!drafts.has(key)) drafts.set(key, {});
    const draft = drafts.get(key);

    function show(changes, focus) {
      Object.assign(draft, { refusal: null }, changes);
      render();
      byKey(key)?.querySelector(focus)?.focus();
    }

    async function post(path, choice, then) {
      if (draft.isBusy) return;
      draft.isBusy = true;
      try {
        await then(await api(path, {}, { run: item.run, pending: item.id, ...choice }));
      } catch (error) {
        show({ refusal: error.message }, ".refusal");
      } finally {
        draft.isBusy = false;
      }
    }

    const decide = (choice) => post("decide", choice, () => decided(item, choice.action));
    const review = (choice) => post("preview", choice, (shown) => show({ review: { choice, shown } }, ".review"));

    /** `submit` gets the form's fields by name. */
    const form = (name, submit, ...children) => h(`form.${name}`, {
      onsubmit(event) {
        event.preventDefault();
        submit(event.target.elements);
      },
    }, children);
    const plainButton = (text, onclick) => h("button", { type: "button", onclick }, text);
    const line = (label, attributes) =>
      h("input", { name: "text", "aria-label": label, placeholder: label, autocomplete: "off", dir: "auto", ...attributes });
    const asJson = (checked) => h("label.check", {}, h("input", { type: "checkbox", name: "json", checked }), "JSON");
    const typed = (fields) => ({ text: fields.text.value, is_json: Boolean(fields.json?.checked) });

    /** Only the fields that were changed are sent, so the others stay exactly as they are. */
    function fieldsForm(action, ...buttons) {
      const submit = (inputs) => review({
        action,
        edits: Object.fromEntries(item.fields.flatMap((field, n) => {
          const { value, defaultValue = "" } = inputs[`field${n}`];
          return value === defaultValue.replace(/\r\n?/g, "\n") ? [] : [[field.key, { text: value, is_json: field.is_json }]];
        })),
      });
      return form("fields", submit,
        item.fields.map((field, n) => h("label", {}, h("span", {}, field.name), fieldInput(field, `field${n}`))),
        h("div.buttons", {}, h("button.primary", {}, "Review"), buttons));
    }

    function approving() {
      if (draft.isEditing) return fieldsForm("approve", plainButton("Cancel", () => show({ isEditing: false }, ".approve button + button")));
      return [
        form("approve", () => decide({ action: "approve" }),
          h("button.primary", {}, "Approve"),
          item.fields.length > 0 && plainButton("Edit", () => show({ isEditing: true }, ".fields :is(input, textarea)"))),
        form("deny.wide", (fields) => decide({ action: "deny", ...typed(fields) }), line("Reason, for the model"), h("button.danger", {}, "Deny")),
      ];
    }

    const resolving = () => [
      form("resolve.wide", (fields) => review({ action: "resolve", ...typed(fields) }),
        line("What it returned", { required: true }), asJson(false), h("button.primary", {}, "It happened")),
      form("rerun", () => show({ review: { choice: { action: "rerun" }, shown: [] } }, ".review"), h("button.danger", {}, "It did not happen")),
    ];

    function answering() {
      if (item.choices.length) return item.choices.map(([text, json]) => plainButton(text, () => review({ action: "answer", text: json, is_json: true })));
      if (item.fields.length) return fieldsForm("answer");
      return form("answer.wide", (fields) => review({ action: "answer", ...typed(fields), ...(item.expects && { is_json: true }) }),
        line("Your answer", { required: true, placeholder: item.expects ?? "Your answer" }), h("button.primary", {}, "Answer"));
    }

    function reviewing() {
      const [sentence, verb] = REVIEWS[draft.review.choice.action];
      return h("div.review", { tabindex: -1, role: "group", "aria-label": "Check before it is stored" },
        h("p", {}, sentence),
        argumentList(draft.review.shown),
        h("div.buttons", {},
          h("button.primary", { onclick: () => decide(draft.review.choice) }, verb),
          plainButton("Back", () => show({ review: null }, ".actions :is(input, textarea, select, button)"))));
    }

    const actions = { approval: approving, unknown_outcome: resolving, question: answering }[item.need];
    return h("section.card.pending", {
      "data-key": key,
      "data-need": item.need,
      inert: item.isGone,
      // The next card moves up when this one goes, so the second half of a double click must do nothing.
      onclickcapture(event) {
        if (event.detail < 2 || !event.target.matches("button")) return;
        event.preventDefault();
        event.stopPropagation();
      },
    },
      h("div.heading", {},
        h("h2", {}, h("code", {}, item.tool), " ", item.isGone ? "no longer waits" : HEADLINES[item.need]),
        h("span.muted", {}, ago(item.asked), aside && [" · ", aside])),
      about,
      item.need === "unknown_outcome" && h("p.why", {}, "It started, and no result was recorded. If it moves money, the money may have gone. " +
        "Check the system that it acts on before you answer."),
      item.reason && h("p.why", {}, isolated(item.reason)),
      item.prompt && h("p.prompt", { dir: "auto" }, item.prompt),
      item.key && h("p", {}, "It goes on when a signal is sent for ", h("code", {}, item.key), "."),
      !draft.isEditing && argumentList(item.arguments),
      item.expires && h("p.muted", {}, { approval: "It is denied if nobody decides by ", timer: "It is due at " }[item.need] ?? "It times out at ", moment(item.expires), "."),
      actions && h("div.actions", { hidden: Boolean(draft.review) }, actions()),
      draft.review && reviewing(),
      draft.refusal && h("p.error.refusal", { role: "alert", tabindex: -1 }, draft.refusal));
  };
}

function fieldInput(field, name) {
  const shared = { name, required: field.is_required, dir: "auto" };
  if (field.choices.length) {
    return h("select", shared, h("option", { value: "" }), field.choices.map(([text, value]) => h("option", { value }, text)));
  }
  return /[\r\n]/.test(field.text)
    ? h("textarea", { ...shared, rows: Math.min(field.text.split("\n").length, 12) }, field.text)
    : h("input", { ...shared, value: field.text, placeholder: field.expects, autocomplete: "off" });
}
