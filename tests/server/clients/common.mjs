import { writeFileSync } from "node:fs";

export const { URL: url, GO, PNG, STORY, VERSION } = process.env;
export const bearer = (who) => ({ Authorization: `Bearer ${who}` });

/** Let the model finish the answer that it is in the middle of. */
export const goOn = () => writeFileSync(GO, "");

export async function post(path, who, body = {}) {
  const headers = { ...bearer(who), "Content-Type": "application/json" };
  return (await fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

export async function until(condition) {
  while (!condition()) await new Promise((wake) => setTimeout(wake, 5));
}

// The clients warn of events that they strip or cannot place.
console.warn = (...said) => {
  console.error(...said);
  process.exit(1);
};
