// What each kind of result means for the patient. The server gives the kind and its headline.
export const MEANINGS = {
  suspicious: "The model finds signs of cancer. This is not a diagnosis, and needs a radiologist's review.",
  possible: "Cancer is the model's most likely answer, but it is not sure. This needs a radiologist's review.",
  "not-ruled-out": "The chance of cancer is too high to dismiss. This is not a negative result, and needs a radiologist's review.",
  unclear: "The model cannot tell what this shows. Do not treat this as a normal result.",
  "not-assessed": "The model gave no answer. This does not mean normal: cancer has not been ruled out.",
  failed: "This is a fault of the service, not a finding. Nothing has been assessed, so cancer has not been ruled out.",
  "other-finding": "The model sees a finding that it does not take for cancer. This does not replace a radiologist's reading.",
  "no-finding": "The model sees no lesion in what it was shown. This does not replace a radiologist's reading.",
};

export const SIDES = { left: "Left breast", right: "Right breast", unknown: "Side not recorded" };

export function chance(probability) {
  if (probability > 0.99) return "over 99%";
  return probability < 0.01 ? "under 1%" : `${Math.round(100 * probability)}%`;
}

export function sizes(lesions) {
  const each = lesions.map((lesion) =>
    lesion.longest_mm === null
      ? `${Math.round(lesion.longest_px)} × ${Math.round(lesion.perpendicular_px)} pixels`
      : `${lesion.longest_mm.toFixed(1)} × ${lesion.perpendicular_mm.toFixed(1)} mm`,
  );
  const unscaled = lesions.some((lesion) => lesion.longest_mm === null) ? " The file states no scale in millimetres." : "";
  return each.length ? `Estimated size: ${each.join(" and ")}.${unscaled}` : "";
}

export function moment(date) {
  const parts = { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  return date.toLocaleString("en-GB", { ...parts, timeZoneName: "shortOffset" });
}
