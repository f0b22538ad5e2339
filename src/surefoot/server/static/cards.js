// The card for something that a run waits for. Strings only ever become text nodes and property values.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const isTooLong = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);

/** A whole number too long for a float stays as it was written, since a person may be approving or giving it. */
export const parse = (text) => JSON.parse(text, (_, value, written) => (isTooLong(value) && written ? written.source : value));

const MOMENT = { dateStyle: "medium", timeStyle: "short" };
const note = (text) => element("p", { className: "note" }, text);
const button = (label, value, className = "") => element("button", { value, className }, label);
const labelled = (label, control) => element("label", {}, label, control);

/** Characters that hide text or reverse its direction are spelled out, so that what is read is what will run. */
function exactly(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return text.replace(/(?![ \n])[\p{C}\p{Z}]/gu, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);
}

function argumentList({ arguments: given = {} }) {
  const rows = Object.entries(given).map(([name, value]) => [
    element("dt", {}, exactly(name)),
    element("dd", {}, exactly(value)),
  ]);
  return rows.length ? element("dl", {}, ...rows.flat()) : null;
}

/** What a value has to be if it is given: a reference is looked up, and "or null" is dropped. */
function unwrapped({ $ref, anyOf = [], ...own }, root) {
  const given = anyOf.filter((each) => each.type !== "null");
  const inner = $ref ? root.$defs?.[$ref.split("/").pop()] : given.length === 1 && given[0];
  return { ...(inner && unwrapped(inner, root)), ...own };
}

/** A control for a value of this JSON schema, and a function that reads it. */
function control(written, root, isRequired) {
  const schema = unwrapped(written, root);
  const mayBeNull = written.anyOf?.some((each) => each.type === "null");
  const required = isRequired && !mayBeNull;
  const nothing = isRequired ? null : undefined; // A field that is left out gets its default.
  const choices = schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" ? [true, false] : null);
  if (choices) {
    const name = (choice) => (choice === true ? "Yes" : choice === false ? "No" : String(choice));
    const options = choices.map((choice) => element("option", {}, name(choice)));
    const node = element("select", { required }, element("option", { value: "" }, "Choose…"), ...options);
    return [node, () => choices[node.selectedIndex - 1] ?? nothing];
  }
  const isNumber = schema.type === "number" || schema.type === "integer";
  const isJson = schema.type === "array" || schema.type === "object";
  const node = element("input", { required, placeholder: isJson ? "As JSON" : "" });
  if (isNumber) Object.assign(node, { type: "number", step: schema.type === "integer" ? "1" : "any" });
  if (isNumber) Object.assign(node, { min: schema.minimum ?? "", max: schema.maximum ?? "" });
  if (schema.format === "date") node.type = "date";
  const read = (text) => (isJson ? parse(text) : isNumber && !isTooLong(+text) ? +text : text);
  return [node, () => (node.value === "" ? nothing : read(node.value))];
}

function question({ prompt, schema = {} }) {
  const submit = [button("Answer", "answer", "primary")];
  if (!schema.properties) {
    const [node, read] = control(schema, schema, true);
    return { title: prompt, fields: [labelled("Your answer", node)], buttons: submit, body: () => ({ value: read() }) };
  }
  const parts = Object.entries(schema.properties).map(([name, inner]) => {
    const [node, read] = control(inner, schema, Boolean(schema.required?.includes(name)));
    const title = inner.title ?? name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());
    return { name, read, field: labelled(inner.description ? `${title}: ${inner.description}` : title, node) };
  });
  const body = () => ({ value: Object.fromEntries(parts.map(({ name, read }) => [name, read()])) });
  return { title: prompt, fields: parts.map(({ field }) => field), buttons: submit, body };
}

function approval(item) {
  const reason = element("input");
  return {
    title: `Approve ${item.tool}?`,
    fields: [argumentList(item), labelled("Reason, if you deny it", reason)],
    // Enter in the field presses the first button, which must not be the one that approves.
    buttons: [button("Deny", "deny"), button("Approve", "approve", "primary")],
    body: (pressed) => (pressed === "deny" ? { reason: reason.value } : {}),
  };
}

function unknownOutcome(item) {
  const result = element("input", { required: true });
  const again = Object.assign(button("It did not: run it", "rerun"), { formNoValidate: true });
  return {
    title: `Did ${item.tool} take effect?`,
    fields: [argumentList(item), labelled("Its result, if it did", result)],
    buttons: [button("It did", "resolve", "primary"), again],
    body: (pressed) => (pressed === "rerun" ? { verdict: "resolve", rerun: true } : { value: result.value }),
  };
}

const drafts = new Map();

/** Cards are made anew whenever a run pauses, as after an answer that did not fit. What was typed is put back. */
function keepDraft(form, item) {
  const key = JSON.stringify([item.run_id, ...(item.prompt ? [item.call_id, item.prompt] : [item.id])]);
  const inputs = [...form.querySelectorAll("input, select")];
  inputs.forEach((input, n) => (input.value = drafts.get(key)?.[n] ?? ""));
  form.oninput = () => drafts.set(key, inputs.map((input) => input.value));
}

/** `decide(body)` posts the decision, and throws if it is refused. */
export function card(item, decide) {
  const form = item.can_decide && { approval, unknown_outcome: unknownOutcome, input: item.prompt && question }[item.kind];
  const until = item.expires_at ? note(`Until ${new Date(item.expires_at).toLocaleString([], MOMENT)}`) : "";
  if (!form) {
    const waiting = { approval: "for approval", unknown_outcome: "for someone to check it", input: "for its result" };
    return element("div", { className: "card" }, note(item.prompt ?? `${item.tool} is waiting ${waiting[item.kind]}.`), until);
  }
  const { title, fields, buttons, body } = form(item);
  const problem = element("p", { className: "problem", role: "alert" });
  const controls = element("fieldset", {}, ...fields, element("div", { className: "buttons" }, ...buttons));
  const node = element("form", { className: "card", ariaLabel: title }, element("h2", {}, title));
  const whose = Object.entries(item.labels ?? {}).map((label) => exactly(label.join(": "))).join(" · ");
  node.append(whose && note(whose), item.reason ? note(exactly(item.reason)) : "", until, controls, problem);
  keepDraft(node, item);
  node.onsubmit = async (event) => {
    event.preventDefault();
    const pressed = event.submitter ?? buttons[0];
    controls.disabled = true;
    try {
      await decide({ verdict: pressed.value, ...body(pressed.value) });
      problem.textContent = "";
    } catch (error) {
      problem.textContent = error.message;
      controls.disabled = false;
      pressed.focus();
    }
  };
  return node;
}
