// Choosing the page from the address's fragment, and keeping it and the header up to date.
"use strict";

const POLL_MS = 1000;
const HEADER_POLL_MS = 3000;
const main = document.querySelector("main");

let page; // Has `load()`, which says whether anything changed, and `view()`. It may have `pollMs`.
let header = null; // The caller, how much waits, and the holds: a Header of header.py.
let loadedAt = 0;
let isSettled = false; // The page is drawn, and scrolled to where it was left.

// The first whose `key` is in the fragment is shown. `section` is the link in the header that it belongs to.
const PAGES = [
  { key: "run", section: "runs", open: (query) => runPage(query.run) },
  { key: "inbox", section: "inbox", open: inboxPage },
  { key: "spending", section: "spending", open: spendingPage },
  { key: "evaluation", section: "evaluations", open: evaluationPage },
  { key: "evaluations", section: "evaluations", open: evaluationListPage },
  { key: "audit", section: "audit", open: auditPage },
  { key: "holds", section: "holds", open: holdsPage },
  { section: "runs", open: listPage },
];

function show(content) {
  patch(main, h("main", { tabindex: -1 }, content));
  keepCardsStill();
}

const render = () => show(page.view());

function showProblem(text) {
  const banner = document.getElementById("problem");
  if (banner.textContent !== text) banner.textContent = text;
}

/** A new page object for the address, which knows nothing yet. */
function openPage() {
  const query = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const { section, open } = PAGES.find(({ key }) => !key || key in query);
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.dataset.section === section ? "page" : null;
  }
  return open(query);
}

async function loadPage() {
  const asked = page;
  try {
    const hasChanged = await asked.load();
    if (asked !== page) return;
    if (hasChanged) render();
    showProblem("");
  } catch (error) {
    if (asked !== page) return;
    showProblem(error.status === 401 ? "" : error.message);
    // What was shown has been erased, or may no longer be seen. After any other error it stays, with what was typed.
    if ([401, 403, 404].includes(error.status)) {
      page = openPage();
      document.title = "Surefoot";
      show(error.status === 401 && signInForm());
    }
  } finally {
    loadedAt = performance.now();
  }
}

let loads = Promise.resolve();
let isLoadQueued = false;

/** Loads are queued, so that a slow answer never overwrites a newer one. One queued load serves all who ask. */
function refresh() {
  if (!isLoadQueued) {
    isLoadQueued = true;
    loads = loads.then(() => {
      isLoadQueued = false;
      return loadPage();
    });
  }
  return loads;
}

/** Show the page that the address names. After Back, the scroll and the focus are where they were left. */
async function route() {
  const { top = 0, href } = history.state ?? {};
  const wasTab = document.activeElement.matches(".groups a");
  const opened = openPage();
  page = opened;
  isSettled = false;
  main.replaceChildren();
  main.focus();
  await refresh();
  if (page !== opened) return;
  const followed = [...main.querySelectorAll("a")].find((each) => each.href === href);
  const currentTab = wasTab ? main.querySelector(".groups [aria-current]") : null;
  (followed ?? currentTab)?.focus({ preventScroll: true });
  scrollTo(0, top);
  isSettled = true;
}

function rememberPlace(event) {
  if (isSettled) history.replaceState({ top: scrollY, href: event.target.closest?.("a")?.href ?? history.state?.href }, "");
}

/** If the header's data cannot be had, it stays as it was, and the page's own request says why. */
async function refreshHeader() {
  header = await api("header", {}).catch((error) => ([401, 403].includes(error.status) ? null : header));
  document.getElementById("waiting").textContent = header?.waiting ? header.waiting.toLocaleString("en") : "";
  document.querySelector("[data-section=evaluations]").hidden = Object.keys(header?.labels ?? {}).length > 0;
  patch(document.getElementById("holds"), h("p", { id: "holds", role: "alert" }, holdBanner(header?.holds ?? [])));
  patch(document.getElementById("caller"), h("p", { id: "caller" },
    header && h("span", { title: "Decisions are recorded under this name" }, callerText(header)),
    sessionStorage.getItem(BEARER) && h("button.quiet", { onclick: signOut }, "Sign out")));
}

function callerText({ name, roles, labels }) {
  return [name, roles.join(", "), Object.values(labels).join(", ")].filter(Boolean).join(" · ");
}

async function poll() {
  const began = performance.now();
  if (!document.hidden && began - loadedAt >= (page.pollMs ?? 0)) await refresh();
  setTimeout(poll, Math.min(POLL_MS + 5 * (performance.now() - began), 10 * POLL_MS)); // Ask less often if it is slow.
}

history.scrollRestoration = "manual"; // The browser would try before the page's data has come.
addEventListener("scrollend", rememberPlace);
addEventListener("click", rememberPlace, { capture: true });
addEventListener("hashchange", route);
addEventListener("resize", () => main.querySelector(".point") && render());
addEventListener("decided", () => Promise.all([refresh(), refreshHeader()]));
Promise.all([route(), refreshHeader()]).then(() => setTimeout(poll, POLL_MS));
setInterval(() => document.hidden || refreshHeader(), HEADER_POLL_MS);
