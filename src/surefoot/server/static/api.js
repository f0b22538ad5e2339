// Talking to the server. The paths are relative, so the page works wherever the app is mounted.

export const segment = encodeURIComponent;
export const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-"); // randomUUID is missing without HTTPS.

/** An error that the server gave. It has the fields of the server's `error` object. */
export class Refusal extends Error {
  constructor(problem) {
    super(problem.message);
    Object.assign(this, problem);
  }
}

export const signedOut = new EventTarget(); // It fires "signedout" at each 401.

function refusalOf(problem) {
  if (problem.status === 401) signedOut.dispatchEvent(new Event("signedout"));
  return new Refusal(problem);
}

/** The response, if it is no error. With a `body`, the request is a POST. Throws a Refusal. */
export async function request(path, { body, headers = {}, ...options } = {}) {
  const token = sessionStorage.getItem("token");
  if (token && /[^ -~]/.test(token)) {
    // No header can hold it. A word processor or a chat app may have turned a hyphen into a dash.
    throw refusalOf({ status: 401, message: "That token has a character that no token has, such as a long dash. Copy it again." });
  }
  if (token) headers.Authorization = `Bearer ${token}`;
  if (body) headers["Content-Type"] = "application/json";
  const posting = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { headers, ...posting, ...options }).catch(() => {
    throw new Refusal({ message: "The server cannot be reached." });
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => null);
  throw refusalOf(said?.error ?? { message: `The server answered ${response.status}.`, status: response.status });
}

export const json = async (path, body) => (await request(path, { body })).json();

/** The events of a stream, each as its id and its data. */
export async function* eventsOf(path, lastEventId, signal) {
  const response = await request(path, { headers: { "Last-Event-ID": lastEventId }, signal });
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let id = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("id: ")) id = line.slice(4);
      if (line.startsWith("data: ")) yield { id, data: JSON.parse(line.slice(6)) };
    }
  }
}

/** A sleep that can be cut short. A wake that comes while it is not asleep ends the next sleep at once. */
export class Alarm {
  #woken = Promise.withResolvers();

  wake() {
    this.#woken.resolve();
  }

  async sleep(seconds) {
    const timer = setTimeout(() => this.wake(), seconds * 1000);
    await this.#woken.promise;
    clearTimeout(timer);
    this.#woken = Promise.withResolvers();
  }
}
