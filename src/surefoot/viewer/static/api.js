// Talking to the server, and signing in to a viewer that a team shares.
"use strict";

const ADDRESS_TOKEN = new URLSearchParams(location.search).get("token"); // Only `surefoot ui` has one.
const BEARER = "surefoot-viewer-token"; // Its key in sessionStorage.

const apiUrl = (name, query) => `api/${name}?${new URLSearchParams({ ...query, ...(ADDRESS_TOKEN && { token: ADDRESS_TOKEN }) })}`;

/** A GET, or with a body a POST. It throws an Error for the reader, with the response's `status` if there was one. */
async function request(url, body) {
  const bearer = sessionStorage.getItem(BEARER);
  const headers = { "Content-Type": "application/json", ...(bearer && { Authorization: `Bearer ${bearer}` }) };
  const response = await fetch(url, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) }).catch(() => {
    const advice = ADDRESS_TOKEN ? " Start it again with “surefoot ui”, and open the address it prints." : "";
    throw new Error(`The viewer is not answering.${advice}`);
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

/** The data of `api/NAME`, or null if there is nothing new. */
async function api(name, query, body) {
  const response = await request(apiUrl(name, query), body);
  return response.status === 204 ? null : response.json();
}

/** A link to a file. A browser would follow it without the bearer token, so with one the file is fetched here. */
function downloadLink(name, query, text, title) {
  async function onclick(event) {
    if (!sessionStorage.getItem(BEARER)) return;
    event.preventDefault();
    try {
      const response = await request(event.currentTarget.href);
      const [, download] = response.headers.get("Content-Disposition").match(/filename="(.*)"/);
      const href = URL.createObjectURL(await response.blob());
      h("a", { href, download }).click();
      URL.revokeObjectURL(href);
    } catch (error) {
      showProblem(error.message);
    }
  }
  return h("a.button", { href: apiUrl(name, query), download: true, title, onclick }, text);
}

function signInForm() {
  function onsubmit(event) {
    event.preventDefault();
    sessionStorage.setItem(BEARER, event.target.elements.token.value.trim().replace(/^Bearer\s+/i, ""));
    route().then(refreshHeader);
  }
  const field = { name: "token", type: "password", required: true, pattern: "[ -~]+", title: "A token has only plain ASCII characters." };
  return h("form.card.panel.sign-in", { onsubmit },
    h("h1", {}, "Sign in"),
    h("label", {}, "Your token", h("input", field)),
    sessionStorage.getItem(BEARER) && h("p.error", { role: "alert" }, "That token was not accepted."),
    h("button.primary", {}, "Sign in"));
}

function signOut() {
  sessionStorage.removeItem(BEARER);
  location.reload();
}
