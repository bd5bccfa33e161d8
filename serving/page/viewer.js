// One image or loop: its picture, outline and heat map, with zoom and a choice of frame.
import { asProblem, call, Problem, queue } from "./server.js";
import { chance, SIDES, sizes } from "./words.js";

const SVG = "http://www.w3.org/2000/svg";
const ZOOMS = [1, 1.5, 2, 3, 4];
const explanations = queue();

export class Viewer {
  constructor() {
    this.element = document.getElementById("viewer").content.firstElementChild.cloneNode(true);
    this.overlays = new Map();
    const image = this.part(".image");
    image.onload = () => {
      this.part(".layers").style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
      this.showPicture(true);
    };
    image.onerror = () => this.showPicture(false);
    this.part(".zoom-in").onclick = () => this.zoomTo(this.zoom + 1);
    this.part(".zoom-out").onclick = () => this.zoomTo(this.zoom - 1);
    this.zoomTo(0);
    this.showPicture(false);
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  showPicture(isShown) {
    this.part(".window").hidden = this.part(".controls").hidden = !isShown;
    this.part(".no-picture").hidden = isShown;
  }

  // Until the server answers, and if it never does, the browser shows the file itself if it can.
  preview(file, signal) {
    const address = (this.part(".image").src = URL.createObjectURL(file));
    signal.addEventListener("abort", () => URL.revokeObjectURL(address));
  }

  show({ image, pictures, file, model, signal, stamp, isInExam }) {
    Object.assign(this, { image, pictures, file, model, signal });
    this.frames = Object.keys(pictures).map(Number);
    this.keyFrame = image.frames[0] ?? 1;
    this.part(".stamp").textContent = stamp;
    if (isInExam) {
      this.element.dataset.concern = image.concern;
      const title = `${image.headline} · ${SIDES[image.laterality]} · ${image.file.split("/").pop()}`;
      Object.assign(this.part(".title"), { textContent: title, hidden: false });
    }
    if (!this.frames.length) return;
    this.drawOutlines();
    const slider = this.part(".frame");
    Object.assign(slider, { max: this.frames.length - 1, value: this.frames.indexOf(this.keyFrame) });
    slider.oninput = this.part(".show-outline").onchange = () => this.showFrame(isInExam);
    this.part(".frame-choice").hidden = this.frames.length < 2;
    this.showFrame(isInExam);
    if (image.label && image.frame_count === 1 && file && file.size <= model.max_body_bytes) this.offerMaps();
  }

  showFrame(withSize) {
    const { image } = this;
    const frame = this.frames[this.part(".frame").value];
    const canOutline = frame === this.keyFrame && Boolean(image.lesions?.length);
    const isOutlined = canOutline && this.part(".show-outline").checked;
    this.part(".image").src = this.pictures[frame];
    this.part(".outline-choice").hidden = !canOutline;
    this.part(".outlines").toggleAttribute("hidden", !isOutlined);
    const outline = `The white line is the model's outline. ${withSize ? sizes(image.lesions ?? []) : ""}`;
    this.part(".outline-caption").textContent = isOutlined ? outline : "";
    let caption = image.views ? "The screen shows two views. The outline and the result cover both." : "";
    if (image.frame_count > 1) {
      const probability = image.samples.find((sample) => sample.frame === frame)?.cancer_probability ?? null;
      const deciding = image.frames.toSorted((a, b) => a - b).join(" and ");
      caption = `Frame ${frame} of ${image.frame_count}: `;
      caption += probability === null ? "not assessed." : `the chance of cancer is ${chance(probability)}.`;
      if (deciding) caption += ` Of the ${image.samples.length} frames sampled, ${deciding} decided the result.`;
      this.part(".frame").ariaValueText = `Frame ${frame} of ${image.frame_count}`;
    }
    this.part(".frame-caption").textContent = caption;
  }

  drawOutlines() {
    const canvas = this.part(".outlines");
    if (this.image.size) canvas.setAttribute("viewBox", `-0.5 -0.5 ${this.image.size.join(" ")}`);
    const draw = (shape, points, className = "") => {
      const element = canvas.appendChild(document.createElementNS(SVG, shape));
      element.setAttribute("points", points.join(" "));
      element.setAttribute("class", className);
    };
    for (const lesion of this.image.lesions ?? []) {
      draw("polygon", lesion.outline, "shadow");
      draw("polygon", lesion.outline);
      draw("polyline", lesion.longest_ends);
      draw("polyline", lesion.perpendicular_ends);
    }
  }

  zoomTo(step) {
    const view = this.part(".window");
    const centre = [(view.scrollLeft + view.clientWidth / 2) / view.scrollWidth, (view.scrollTop + view.clientHeight / 2) / view.scrollHeight];
    this.zoom = Math.max(0, Math.min(ZOOMS.length - 1, step));
    this.part(".layers").style.setProperty("--zoom", ZOOMS[this.zoom]);
    view.scrollTo(centre[0] * view.scrollWidth - view.clientWidth / 2, centre[1] * view.scrollHeight - view.clientHeight / 2);
  }

  offerMaps() {
    const { classes, normal, methods } = this.model;
    // There is nothing to point at in normal tissue, so no map is offered for it.
    const targets = classes.filter((name) => !normal.includes(name));
    this.part(".target").append(...targets.map((name) => new Option(`Signs of ${name}`, name)));
    this.part(".method").append(...methods.map(({ name, title }) => new Option(title, name)));
    this.part(".target").onchange = this.part(".method").onchange = this.part(".retry-map").onclick = () => this.explain();
    this.part(".map-choice").hidden = false;
    // Where there is no outline to show a finding or a doubt, the heat map is shown at once.
    if (!this.image.lesions?.length && this.image.concern !== "no-finding") {
      this.part(".target").value = this.image.concern === "other-finding" ? this.image.label : this.model.cancer[0];
      this.explain();
    }
  }

  async explain() {
    const method = this.model.methods[this.part(".method").selectedIndex];
    const target = this.part(".target").value;
    const [caption, overlay] = [this.part(".map-caption"), this.part(".overlay")];
    this.choice?.abort();
    const signal = AbortSignal.any([(this.choice = new AbortController()).signal, this.signal]);
    overlay.hidden = this.part(".retry-map").hidden = true;
    this.part(".method-choice").hidden = !target;
    caption.classList.add("actions"); // Only the caption of a map that is shown is printed.
    caption.textContent = target && "Working out the heat map…";
    if (!target) return;
    try {
      const key = `${method.name} ${target}`;
      if (!this.overlays.has(key)) this.overlays.set(key, await explanations(signal, () => this.fetchOverlay(method.name, target, signal)));
      signal.throwIfAborted();
      Object.assign(overlay, { src: this.overlays.get(key), alt: `${method.title} heat map for ${target}`, hidden: false });
      caption.classList.remove("actions");
      caption.textContent = `Heat map for ${target} (${chance(this.image.probabilities[target])}), by ${method.title}. ${method.legend}`;
    } catch (error) {
      if (signal.aborted) return;
      caption.textContent = `No heat map. ${asProblem(error).message} The result itself stands.`;
      this.part(".retry-map").hidden = false;
    }
  }

  async fetchOverlay(method, target, signal) {
    const query = new URLSearchParams({ method, class: target, map: false });
    const request = { body: this.file, files: [this.file], signal };
    const [found] = (await call(`v1/models/${this.model.name}:explain?${query}`, request)).explanations;
    if (found.model_version !== this.image.model_version) throw new Problem("The model has changed since this result.");
    if (!found.overlay_png) throw new Problem("None can be made for this picture.");
    return `data:image/png;base64,${found.overlay_png}`;
  }
}
