// The box in which the next message is written, with its files. It also edits an earlier message.
import { newId } from "./api.js";
import { byId, element, quietButton } from "./dom.js";
import { filePath } from "./turn.js";

const LARGEST_FILE = 20 << 20; // Bytes. No model is given a larger one.

function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

export class Composer {
  #text = byId("task");
  #files = []; // Each {name, url}.
  #replaces = null; // The run id of the turn that is being edited.
  #beforeEdit = null; // The draft that was put aside for the edit.
  #unsent = null; // A message whose request failed. It keeps its run id, so sending it again starts no second run.
  #reading = Promise.resolve();
  #complain;

  /** `send(message)` posts a message, and says whether the server has it. */
  constructor(send, complain) {
    this.#complain = complain;
    const form = byId("composer");
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#reading.then(() => this.#submit(send));
    };
    this.#text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    });
    this.#text.onpaste = ({ clipboardData }) => clipboardData.getData("text") || this.#attach(clipboardData.files);
    byId("attach").onclick = () => byId("picker").click();
    byId("picker").onchange = ({ target }) => {
      this.#attach(target.files);
      target.value = "";
    };
    byId("editing").querySelector("button").onclick = () => this.#fill(this.#beforeEdit ?? {});
  }

  focus() {
    this.#text.focus();
  }

  edit(turn) {
    if (!this.#replaces) this.#beforeEdit = this.#draft;
    const files = turn.files.map((file, number) => ({ name: file.name, url: `/${filePath(turn, number)}` }));
    this.#fill({ task: turn.text, files: files.filter((_, number) => turn.files[number].is_kept), replaces: turn.run_id });
  }

  get #draft() {
    return { task: this.#text.value.trim(), files: this.#files, replaces: this.#replaces };
  }

  #fill({ task = "", files = [], replaces = null }) {
    this.#text.value = task;
    this.#replaces = replaces;
    if (!replaces) this.#beforeEdit = null;
    byId("editing").hidden = !replaces;
    this.#showFiles(files);
    this.focus();
  }

  #showFiles(files) {
    this.#files = files;
    byId("attached").replaceChildren(...files.map((file) => {
      const remove = quietButton("Remove", () => {
        this.#showFiles(this.#files.filter((other) => other !== file));
        this.focus();
      });
      remove.ariaLabel = `Remove ${file.name}`;
      return element("li", {}, element("bdi", {}, file.name), remove);
    }));
  }

  #attach(chosen) {
    for (const file of [...chosen]) {
      const add = async () => {
        if (file.size > LARGEST_FILE) throw new Error(`${file.name} is larger than ${LARGEST_FILE >> 20} MB.`);
        const url = await dataUrlOf(file);
        this.#showFiles([...this.#files, { name: file.name, url }]);
      };
      this.#reading = this.#reading.then(add).catch(this.#complain);
    }
    this.focus();
  }

  async #submit(send) {
    const draft = this.#draft;
    if (!draft.task && !draft.files.length) return this.focus();
    const isRepeat = this.#unsent && JSON.stringify(this.#unsent.draft) === JSON.stringify(draft);
    const runId = isRepeat ? this.#unsent.runId : newId();
    this.#unsent = null;
    this.#fill(this.#beforeEdit ?? {});
    if (await send({ ...draft, run_id: runId })) return;
    this.#unsent = { draft, runId };
    const typedSince = this.#draft;
    const task = [draft.task, typedSince.task].filter(Boolean).join("\n");
    this.#fill({ task, files: [...draft.files, ...typedSince.files], replaces: draft.replaces });
  }
}
