// Text from files and from the server reaches the page only as textContent, never as markup.
const byId = (id) => document.getElementById(id);
const STATUS = { ok: "OK", uncertain: "Uncertain", refused: "Refused", error: "No answer" };
const BUSY_RETRIES = 10;

let token = "";
let model;

// Each queue sends one request at a time, so that a slow explanation never holds up a prediction.
function queue() {
  let last = Promise.resolve();
  return (work) => (last = last.then(work, work));
}
const predictions = queue();
const explanations = queue();

async function call(path, options = {}) {
  const headers = token ? { "X-Oncoflow-Token": token } : {};
  for (let attempt = 0; ; attempt++) {
    const reply = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    const body = await reply.json().catch(() => ({}));
    if (reply.ok) return body;
    if (reply.status !== 429 || attempt === BUSY_RETRIES) {
      throw Object.assign(new Error(body.error ?? `The server answered ${reply.status}.`), { status: reply.status });
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

function percent(probability) {
  if (probability > 0.999) return "> 99.9%";
  return probability < 0.001 ? "< 0.1%" : `${(100 * probability).toFixed(1)}%`;
}

class Card {
  constructor(file) {
    this.file = file;
    this.element = byId("card").content.firstElementChild.cloneNode(true);
    this.overlays = new Map();
    this.part(".file").textContent = file.name;
    this.part(".method").append(...model.methods.map(({ name, title }) => new Option(title, name)));
    this.part(".target").append(...model.classes.map((name) => new Option(name, name)));
    this.part(".method").onchange = this.part(".target").onchange = () => this.explain();
    this.part(".opacity").oninput = () => this.fade();
    this.part(".retry").onclick = () => (this.answer ? this.explain() : this.predict());
    this.part(".print").onclick = () => this.print();
    this.part(".remove").onclick = () => {
      this.element.remove();
      byId("files").focus();
    };
    this.fade();
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  send(verb, query = {}) {
    if (this.file.size > model.max_body_bytes) throw new Error("The file is larger than this server accepts.");
    return call(`v1/models/${model.name}:${verb}?${new URLSearchParams(query)}`, { method: "POST", body: this.file });
  }

  async predict() {
    this.part(".retry").hidden = true;
    try {
      [this.answer] = (await predictions(() => this.send("predict"))).predictions;
    } catch (error) {
      this.showStatus("error", error.message);
      this.part(".retry").hidden = false;
      return;
    }
    const { status, reason, label, probabilities, id, model_version } = this.answer;
    this.showStatus(status, reason);
    this.part(".id").textContent = id;
    this.part(".version").textContent = model_version;
    this.part(".time").textContent = new Date().toLocaleString();
    this.part("dl").hidden = this.part(".print").hidden = false;
    if (status === "refused") return this.showOwnFile();
    this.part(".label").textContent = status === "ok" ? label : `leans to ${label}`;
    for (const [name, probability] of Object.entries(probabilities)) {
      const row = this.part("tbody").insertRow();
      row.append(Object.assign(document.createElement("th"), { textContent: name, scope: "row" }));
      row.insertCell().append(Object.assign(document.createElement("progress"), { value: probability, ariaHidden: "true" }));
      row.insertCell().textContent = percent(probability);
    }
    this.part(".target").value = label;
    this.part(".probabilities").hidden = this.part("fieldset").hidden = false;
    this.explain();
  }

  showStatus(status, reason) {
    this.element.dataset.status = status;
    this.part(".status").textContent = STATUS[status];
    this.part(".reason").textContent = reason;
  }

  // A refused image gets no explanation, so it is shown only if the browser can read it.
  showOwnFile() {
    const image = this.part(".image");
    image.onload = () => {
      image.hidden = false;
      URL.revokeObjectURL(image.src);
    };
    image.src = URL.createObjectURL(this.file);
  }

  async explain() {
    const method = model.methods[this.part(".method").selectedIndex];
    const target = this.part(".target").value;
    const choice = (this.choice = `${method.name} ${target}`);
    const wanted = () => this.choice === choice && this.element.isConnected;
    const [caption, overlay] = [this.part("figcaption"), this.part(".overlay")];
    overlay.hidden = this.part(".retry").hidden = true;
    caption.textContent = `Working out ${method.title} for ${target}…`;
    try {
      if (!this.overlays.has(choice)) await explanations(() => wanted() && this.fetchOverlay(choice, method.name, target));
      if (!wanted()) return;
      overlay.src = this.overlays.get(choice);
      overlay.alt = `${method.title} overlay for ${target}`;
      overlay.hidden = false;
      caption.textContent = `${method.title} for ${target}. ${method.legend}`;
    } catch (error) {
      if (!wanted()) return;
      caption.textContent = `No explanation. ${error.message}`;
      this.part(".retry").hidden = false;
    }
  }

  async fetchOverlay(choice, method, target) {
    const image = this.part(".image");
    const query = { method, class: target, map: false, image_png: image.hidden };
    const [found] = (await this.send("explain", query)).explanations;
    if (found.model_version !== this.answer.model_version) throw new Error("The model has changed. Reload the page.");
    if (found.image_png) Object.assign(image, { src: `data:image/png;base64,${found.image_png}`, hidden: false });
    this.overlays.set(choice, `data:image/png;base64,${found.overlay_png}`);
  }

  fade() {
    this.part(".overlay").style.opacity = this.part(".opacity").value / 100;
  }

  print() {
    this.element.classList.add("printing");
    addEventListener("afterprint", () => this.element.classList.remove("printing"), { once: true });
    window.print();
  }
}

function add(files) {
  const cards = [...files].map((file) => new Card(file));
  byId("results").prepend(...cards.map((card) => card.element));
  for (const card of cards) card.predict();
}

async function connect() {
  try {
    model = await call("model");
  } catch (error) {
    byId("sign-in").hidden = error.status !== 401;
    byId("problem").textContent = error.status !== 401 ? error.message : token && "That token is not right.";
    return;
  }
  byId("problem").textContent = "";
  byId("sign-in").hidden = true;
  byId("drop").hidden = false;
  byId("name").textContent = model.model_version;
  byId("modality").textContent = model.modality;
  if (token) byId("files").focus();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  connect();
};
byId("files").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", name === "dragover");
    if (name === "drop" && model) add(event.dataTransfer.files);
  });
}
connect();
