const form = document.querySelector("form");
const sheet = JSON.parse(form.dataset.sheet);
const asText = (cell) => (/^[=+\-@\t\r]/.test(cell) ? `'${cell}` : cell);
let isSaved = true;

function corrections() {
  const values = new FormData(form);
  return sheet.lines.flatMap((line, index) => {
    const typed = [`label-${index}`, "author", `comment-${index}`].map((name) => asText((values.get(name) ?? "").trim()));
    return typed[0] ? [[...line.slice(0, 4), ...typed]] : [];
  });
}

form.oninput = () => {
  isSaved = false;
  document.getElementById("count").textContent = `${corrections().length} change(s), not saved yet.`;
};
form.onkeydown = (event) => event.key === "Enter" && event.target.type !== "submit" && event.preventDefault();
form.onsubmit = (event) => {
  event.preventDefault();
  const lines = [sheet.columns, ...sheet.earlier, ...corrections()];
  const text = lines.map((line) => line.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",")).join("\r\n");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "corrections.csv" }).click();
  isSaved = true;
  document.getElementById("count").textContent = `${corrections().length} change(s) saved as corrections.csv, among your downloads.`;
};
addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
