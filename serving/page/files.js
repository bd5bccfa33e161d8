// Turns what was dropped or chosen into selections. A selection is a file, or a folder, which is one exam.
const isHidden = (path) => path.split("/").some((part) => part.startsWith(".") || /^(thumbs\.db|desktop\.ini)$/i.test(part));

export function ofFiles(files) {
  return [...files].map((file) => ({ name: file.name, isExam: false, entries: [{ path: file.name, file }] }));
}

export function ofChosenFolder(files) {
  const entries = [...files].map((file) => ({ path: file.webkitRelativePath, file }));
  return [folder(entries[0]?.path.split("/")[0] ?? "Empty folder", entries)];
}

export async function ofDrop(transfer) {
  // The items are valid only until the first await.
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const dropped = items.map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const selections = dropped.map(async ({ entry, file }) => {
    if (!entry?.isDirectory) return ofFiles([file])[0];
    return folder(entry.name, await entriesUnder(entry).catch(() => []));
  });
  return Promise.all(selections);
}

function folder(name, entries) {
  return { name, isExam: true, entries: entries.filter(({ path }) => !isHidden(path)) };
}

async function entriesUnder(entry) {
  if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) }];
  const reader = entry.createReader();
  const children = [];
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; ) children.push(...batch);
  return (await Promise.all(children.map(entriesUnder))).flat();
}
