// Signs in, takes files, and keeps the results in order of concern.
import { Card } from "./card.js";
import { offerDiagnosis } from "./diagnosis.js";
import { ofChosenFolder, ofDrop, ofFiles } from "./files.js";
import { access, asProblem, call, Problem, problemOf, queue } from "./server.js";

const byId = (id) => document.getElementById(id);
const assessments = queue();
const cards = new Set();
let model;

function addCard(selection) {
  const card = new Card(selection);
  card.part(".retry").onclick = () => assess(card);
  card.part(".remove").onclick = () => {
    card.life.abort();
    card.element.remove();
    cards.delete(card);
    arrange();
    byId("files").focus();
  };
  cards.add(card);
  return card;
}

function add(selections) {
  for (const selection of selections) assess(addCard(selection), false);
  arrange();
}

async function assess(card, isRetry = true) {
  const { signal } = card.life;
  card.showWaiting();
  if (isRetry) arrange();
  try {
    const { exams, pictures } = await assessments(signal, () => request(card.selection, signal));
    const described = await modelOf(exams[0].model_version);
    signal.throwIfAborted();
    exams.forEach((exam, index) => {
      const target = index ? addCard(card.selection) : card;
      target.showResult(exam, pictures[index], described);
      if (exams.length > 1) target.part(".file").append(`, patient or study ${index + 1} of ${exams.length}`);
    });
  } catch (error) {
    if (!signal.aborted) card.showProblem(asProblem(error));
  }
  arrange();
}

function request({ entries }, signal) {
  const files = entries.map(({ file }) => file);
  if (!files.length) throw new Problem("The folder is empty, or cannot be opened.", { isOfFile: true });
  if (files.reduce((sum, file) => sum + file.size, 0) > model.max_exam_bytes) throw problemOf(413);
  const body = new FormData();
  for (const { path, file } of entries) body.append("file", file, path);
  return call(`v1/models/${model.name}:exam?pictures=true`, { body, files, signal });
}

// A result is described by the model that made it, which may have changed since the page was opened.
async function modelOf(version) {
  if (version !== model.model_version) await describeModel().catch(() => {});
  return version === model.model_version ? model : { ...model, track_record: "" };
}

function arrange() {
  const order = [...model.concerns, "waiting"];
  order.splice(order.indexOf("not-assessed"), 0, "failed");
  const sorted = [...cards].sort(
    (a, b) => order.indexOf(a.concern) - order.indexOf(b.concern) || b.cancerProbability - a.cancerProbability,
  );
  const [results, focused] = [byId("results"), document.activeElement];
  sorted.forEach(({ element }, index) => {
    if (results.children[index] !== element) results.insertBefore(element, results.children[index] ?? null);
  });
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  const groups = Map.groupBy(sorted, (card) => card.part(".headline").textContent);
  const counts = [...groups].map(([headline, members]) => `${headline} (${members.length})`);
  byId("summary").textContent = sorted.length > 1 ? `Most concerning first: ${counts.join(" · ")}` : "";
}

async function describeModel() {
  model = await call("model");
  byId("name").textContent = model.model_version;
  byId("modality").textContent = model.modality;
}

async function connect() {
  byId("reconnect").hidden = true;
  try {
    await describeModel();
  } catch (error) {
    const problem = asProblem(error);
    byId("reconnect").hidden = problem.needsToken;
    if (!problem.needsToken) byId("problem").textContent = problem.message;
    else if (access.token) byId("problem").textContent = "That token is not right.";
    return;
  }
  byId("problem").textContent = byId("token").value = "";
  byId("sign-in").hidden = true;
  byId("drop").hidden = byId("earlier").hidden = false;
  const earlier = byId("earlier").querySelector("form");
  offerDiagnosis(earlier, model, () => earlier.querySelector("input").value);
  if (access.token) byId("files").focus();
  for (const card of cards) if (card.concern === "failed" && card.problem.needsToken) assess(card);
}

access.onDenied = () => {
  byId("sign-in").hidden = false;
  byId("problem").textContent = model
    ? "The access token has changed. Enter the new one. Your results stay on the page."
    : "This service needs its access token.";
};
byId("reconnect").onclick = connect;
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  if (/^[ -~]+$/.test(token)) {
    access.token = token;
    connect();
  } else {
    byId("problem").textContent = "That token is not right. A token has only Latin letters, digits and punctuation.";
  }
};
for (const [id, selections] of [["files", ofFiles], ["folder", ofChosenFolder]]) {
  byId(id).onchange = ({ target }) => {
    add(selections(target.files));
    target.value = "";
  };
}
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, async (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", name === "dragover");
    if (name === "drop" && model) add(await ofDrop(event.dataTransfer));
  });
}
addEventListener("beforeunload", (event) => cards.size && event.preventDefault());
addEventListener("focus", () => model && describeModel().catch(() => {}));
connect();
