// The result for one file or one exam. Text from files and from the server is set only as textContent.
import { offerDiagnosis } from "./diagnosis.js";
import { Viewer } from "./viewer.js";
import { chance, MEANINGS, moment, SIDES, sizes } from "./words.js";

const create = (tag, properties) => Object.assign(document.createElement(tag), properties);

export class Card {
  constructor(selection) {
    this.selection = selection;
    this.element = document.getElementById("card").content.firstElementChild.cloneNode(true);
    this.life = new AbortController();
    this.cancerProbability = 0;
    this.part(".file").textContent = selection.isExam ? `Exam: ${selection.name}` : selection.name;
    this.part(".print").onclick = () => this.print();
    this.viewer = new Viewer();
    this.part(".pictures").append(this.viewer.element);
    if (!selection.isExam) this.viewer.preview(selection.entries[0].file, this.life.signal);
    this.showWaiting();
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  showVerdict(concern, headline, reason) {
    this.concern = this.element.dataset.concern = concern;
    this.part(".headline").textContent = headline;
    this.part(".meaning").textContent = MEANINGS[concern] ?? "";
    this.part(".reason").textContent = reason;
    this.part(".remove").textContent = concern === "waiting" ? "Cancel" : "Remove";
    this.part(".retry").hidden = concern !== "failed";
  }

  showWaiting() {
    this.showVerdict("waiting", "Waiting for a result", "");
  }

  showProblem(problem) {
    this.problem = problem;
    if (problem.isOfFile) this.showVerdict("not-assessed", "Not assessed", problem.message);
    else this.showVerdict("failed", "No result: the service failed", problem.message);
    this.showStamp("none", "none");
  }

  showResult(exam, pictures, model) {
    const { isExam, entries } = this.selection;
    const result = isExam ? exam : exam.images[0];
    this.showVerdict(result.concern, result.headline, result.probabilities && !isExam ? "" : result.reason);
    const stamp = this.showStamp(result.id || exam.id, exam.model_version);
    offerDiagnosis(this.part(".diagnosis"), model, () => result.id || exam.id);
    if (result.probabilities) this.showProbabilities(result.probabilities, model);

    const ranked = new Set(exam.breasts.flatMap((breast) => breast.images).filter((index) => exam.images[index].label));
    const shown = isExam && ranked.size ? [...ranked] : [0];
    for (const index of shown) {
      const image = exam.images[index];
      const viewer = index === shown[0] ? this.viewer : new Viewer();
      if (viewer !== this.viewer) this.part(".others").append(viewer.element);
      const { file } = (isExam ? entries.find(({ path }) => path === image.file) : entries[0]) ?? {};
      viewer.show({ image, pictures: pictures[index], file, model, signal: this.life.signal, stamp, isInExam: isExam });
    }
    if (isExam) this.showExam(exam);
    else this.part(".size").textContent = sizes(result.lesions ?? []);
  }

  showExam(exam) {
    for (const breast of exam.breasts) {
      this.part(".breasts").append(create("li", { textContent: `${SIDES[breast.laterality]}: ${breast.headline}` }));
    }
    const leftOut = exam.images.filter((image) => !image.label);
    this.part(".left-out ul").append(...leftOut.map((image) => create("li", { textContent: `${image.file}: ${image.reason}` })));
    this.part(".left-out").hidden = !leftOut.length;
    this.part(".size").textContent = `${exam.images.length - leftOut.length} of ${exam.images.length} files were assessed.`;
  }

  showProbabilities(probabilities, model) {
    const names = Object.keys(probabilities);
    const isCancer = (name) => model.cancer.includes(name);
    this.cancerProbability = names.filter(isCancer).reduce((sum, name) => sum + probabilities[name], 0);
    for (const name of names.toSorted((a, b) => isCancer(b) - isCancer(a))) {
      const row = this.part("tbody").insertRow();
      row.append(create("th", { textContent: isCancer(name) ? `${name} (cancer)` : name, scope: "row" }));
      row.insertCell().append(create("progress", { value: probabilities[name], ariaHidden: "true" }));
      row.insertCell().textContent = chance(probabilities[name]);
    }
    this.part(".record").textContent = model.track_record;
    this.part(".probabilities").hidden = this.part(".caution").hidden = false;
  }

  showStamp(id, version) {
    const time = moment(new Date());
    this.part(".id").textContent = id;
    this.part(".version").textContent = version;
    this.part(".time").textContent = time;
    this.part("dl").hidden = this.part(".print").hidden = false;
    return `${id}\n${time}`;
  }

  async print() {
    await Promise.allSettled([...this.element.querySelectorAll("img[src]")].map((image) => image.decode()));
    this.element.classList.add("printing");
    addEventListener("afterprint", () => this.element.classList.remove("printing"), { once: true });
    window.print();
  }
}
