// Calls to the server. Every failure becomes a Problem, whose message is written for a clinician.
const AT_ONCE = 3;
const BUSY_RETRIES = 30;
const SECONDS_TO_ANSWER = 90;
const SLOWEST_BYTES_PER_SECOND = 1e6;

export class Problem extends Error {
  // A problem of the file stays whatever is tried. Any other is one of the service, and may pass.
  constructor(message, { isOfFile = false, needsToken = false } = {}) {
    super(message);
    Object.assign(this, { isOfFile, needsToken });
  }
}

export const access = { token: "", onDenied() {} };

export function asProblem(error) {
  return error instanceof Problem ? error : new Problem("This page could not show the result.");
}

// A queue runs a few requests at a time, so that one which hangs does not hold up the rest.
export function queue() {
  const waiting = [];
  let running = 0;
  return async (signal, work) => {
    if (running < AT_ONCE) running++;
    else await new Promise((resolve) => waiting.push(resolve));
    try {
      signal.throwIfAborted();
      return await work();
    } finally {
      if (waiting.length) waiting.shift()();
      else running--;
    }
  };
}

export async function call(path, { body, files = [], signal } = {}) {
  await Promise.all(files.map(checkReadable));
  const seconds = SECONDS_TO_ANSWER + files.reduce((sum, file) => sum + 1 + file.size / SLOWEST_BYTES_PER_SECOND, 0);
  for (let attempt = 0; ; attempt++) {
    const timeout = AbortSignal.timeout(Math.round(1000 * seconds));
    const token = access.token;
    let reply;
    try {
      reply = await fetch(path, {
        method: body ? "POST" : "GET",
        body,
        headers: token ? { "X-Oncoflow-Token": token } : {},
        signal: AbortSignal.any([timeout, ...(signal ? [signal] : [])]),
      });
      if (reply.ok) return await reply.json();
    } catch {
      signal?.throwIfAborted();
      await Promise.all(files.map(checkReadable));
      if (timeout.aborted) throw new Problem("The service took too long to answer.");
      throw new Problem(reply ? "The service sent an answer that this page cannot read." : "The service cannot be reached.");
    }
    if (reply.status === 401 && token !== access.token) continue;
    if (reply.status === 401) access.onDenied();
    if (reply.status !== 429 || attempt >= BUSY_RETRIES) throw problemOf(reply.status);
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

async function checkReadable(file) {
  try {
    // A browser reports the size of a file that is gone as 0, and then reads no slice of it.
    await (file.size ? file.slice(0, 1) : file).arrayBuffer();
  } catch {
    throw new Problem("A file has been moved, changed or deleted since you chose it. Add it again.", { isOfFile: true });
  }
}

export function problemOf(status) {
  if (status === 401) return new Problem("The service needs its access token. Enter it at the top.", { needsToken: true });
  if (status === 413) return new Problem("This is larger than the service accepts. Export a smaller copy.", { isOfFile: true });
  if (status === 400) return new Problem("The service could not read what was sent. Add fewer files at once.", { isOfFile: true });
  if (status === 429) return new Problem("The service is too busy.");
  if (status === 403 || status === 404) return new Problem("The service does not answer at this address. Ask your platform team.");
  return new Problem("The service has a fault.");
}
