// Talking to the server, choosing the page from the address's fragment, and keeping it up to date.
"use strict";

const POLL_MS = 1000;
const COUNT_MS = 5000;
const TOKEN = new URLSearchParams(location.search).get("token");
const main = document.querySelector("main");
let page; // Has `load()`, which says whether anything changed, and `view()`. It may have `pollMs`.
let loadedAt = 0;
let isSettled = false; // The page is drawn, and scrolled to where it was left.

// The first whose `key` is in the fragment is shown. `section` is the link in the header that it belongs to.
const PAGES = [
  { key: "run", section: "runs", open: (query) => runPage(query.run) },
  { key: "inbox", section: "inbox", open: inboxPage },
  { key: "spending", section: "spending", open: spendingPage },
  { key: "evaluation", section: "evaluations", open: evaluationPage },
  { key: "evaluations", section: "evaluations", open: evaluationListPage },
  { section: "runs", open: listPage },
];

const apiUrl = (name, query) => `api/${name}?${new URLSearchParams({ ...query, token: TOKEN })}`;

async function api(name, query, body) {
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(apiUrl(name, query), options).catch(() => {
    throw new Error("The viewer is not answering. Start it again with “surefoot ui”, and open the address it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response.json();
}

function render() {
  patch(main, h("main", { tabindex: -1 }, page.view()));
}

/** Loads are queued, so that a slow answer never overwrites a newer one. One waiting load serves all who ask. */
let queue = Promise.resolve();
let waiting = false;
function refresh() {
  if (waiting) return queue;
  waiting = true;
  return (queue = queue.then(async () => {
    waiting = false;
    const asked = page;
    let problem = "";
    try {
      if ((await asked.load()) && asked === page) render();
    } catch (error) {
      problem = error.message;
    }
    loadedAt = performance.now();
    const banner = document.getElementById("problem");
    if (asked === page && banner.textContent !== problem) banner.textContent = problem;
  }));
}

/** Show the page that the address names. After Back, the scroll and the focus are where they were left. */
async function route() {
  const query = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const { section, open } = PAGES.find(({ key }) => !key || key in query);
  const { top = 0, href } = history.state ?? {};
  const wasTab = document.activeElement.matches(".groups a");
  const opened = (page = open(query));
  for (const tab of document.querySelectorAll("header nav a")) tab.ariaCurrent = tab.dataset.section === section ? "page" : null;
  isSettled = false;
  main.replaceChildren();
  main.focus();
  await refresh();
  if (page !== opened) return;
  const followed = [...main.querySelectorAll("a")].find((each) => each.href === href);
  (followed ?? (wasTab ? main.querySelector(".groups [aria-current]") : null))?.focus({ preventScroll: true });
  scrollTo(0, top);
  isSettled = true;
}

function rememberPlace(event) {
  if (isSettled) history.replaceState({ top: scrollY, href: event.target.closest?.("a")?.href ?? history.state?.href }, "");
}

/** The number beside Inbox. If it cannot be had, the page's own request says why. */
async function countWaiting() {
  const waiting = await api("waiting", {}).catch(() => 0);
  document.getElementById("waiting").textContent = waiting ? waiting.toLocaleString("en") : "";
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
route().then(countWaiting).then(() => setTimeout(poll, POLL_MS));
setInterval(() => document.hidden || countWaiting(), COUNT_MS);
