// Building and updating the page. Strings only ever become text nodes and attribute values.
"use strict";

const SVG_TAGS = new Set(["svg", "path", "rect", "line", "circle", "text", "g", "title", "foreignObject"]);
const SET_AFTERWARDS = ["open", "style"]; // Attributes that a reader or a measurement sets, and that no view knows of.

/** An element. `spec` is "tag.class.class"; an attribute named "on..." is a handler; empty children are left out. */
function h(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

/**
 * Make `old` look like `fresh`, keeping its nodes, and with them typed text, open rows, focus and selection.
 * Children are matched by `data-key`, or else by tag and class. A kept node keeps its first handlers.
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) return void (old.data = fresh.data);
  for (const name of old.getAttributeNames()) {
    if (!SET_AFTERWARDS.includes(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.localName === "surefoot-card") return; // It draws itself.
  const before = keyed(old);
  const after = keyed(fresh);
  for (const [key, node] of before) if (!after.has(key)) node.remove();
  let next = old.firstChild;
  for (const [key, node] of after) {
    const kept = before.get(key);
    if (kept) patch(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

function keyed(parent) {
  const counts = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const name = `${node.nodeName} ${node.dataset?.key ?? node.classList}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    return [`${counts.get(name)} ${name}`, node];
  }));
}

const badge = (status) => status && h("span.badge", { "data-status": status }, status);
const link = (query) => `#${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
/** A run that is done, but in which something went wrong, is not shown in the green of success. */
const runBadge = ({ status, attention }) => h("span.badge", { "data-status": status === "done" && attention ? "needs attention" : status }, status);
const figure = (name, ...value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
const tabLink = (query, isCurrent, text, size) =>
  h("a.button", { href: link(query), "aria-current": isCurrent && "true" }, text, size != null && [" ", h("span.muted", {}, size.toLocaleString("en"))]);

function dollars(amount) {
  if (amount > 0 && amount < 0.0001) return "<$0.0001";
  const digits = amount < 1 && Number(amount.toFixed(2)) !== amount ? 4 : 2;
  return `$${amount.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const RIGHT_TO_LEFT = /[\p{Script=Arabic}\p{Script=Hebrew}\p{Script=Syriac}\p{Script=Thaana}\p{Script=Nko}]/u;

/** Text in which each quoted string has its own direction. Otherwise Arabic within JSON would be read out of order. */
function isolated(text) {
  if (!RIGHT_TO_LEFT.test(text)) return text;
  return text.split(/("(?:[^"\\\n]|\\.)*")/).map((part, n) => (n % 2 ? h("bdi", {}, part) : part));
}

const DATES = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const AGES = new Intl.RelativeTimeFormat("en");
const AGE_UNITS = [[86_400, "day"], [3600, "hour"], [60, "minute"]];

/** `seconds` is a Unix time. */
function moment(seconds, text) {
  const date = new Date(seconds * 1000);
  return h("time", { datetime: date.toISOString(), title: text ? DATES.format(date) : date.toISOString() }, text ?? DATES.format(date));
}

function ago(seconds) {
  const age = Date.now() / 1000 - seconds;
  if (age < 60) return moment(seconds, "just now");
  const [size, unit] = AGE_UNITS.find(([size]) => age >= 2 * size) ?? AGE_UNITS.at(-1);
  return moment(seconds, AGES.format(-Math.floor(age / size), unit));
}
