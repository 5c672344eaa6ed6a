// Calling the API, and telling the reader when that fails.

import { sentenceOf } from "./labels.js";

class ApiError extends Error {
  /** `status` is 0 when the server gave no answer. `problems` are a 422's, by field. */
  constructor(status, detail) {
    const problems = Array.isArray(detail) ? detail : [];
    super(problems.map((problem) => sentenceOf(problem)).join(" ") || detail);
    Object.assign(this, { status, problems });
  }

  get isPassing() {
    return this.status === 0 || this.status >= 500;
  }
}

export async function api(path, { method = "GET", body, headers = {} } = {}) {
  const response = await fetch(`/api/v1${path}`, {
    method,
    headers: body ? { "Content-Type": "application/json", ...headers } : headers,
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new ApiError(0, "The server does not answer.");
  });
  if (response.status === 401 && location.pathname !== "/login") {
    location.assign(`/login?next=${encodeURIComponent(location.pathname + location.search)}`);
  }
  const isJson = response.headers.get("Content-Type")?.includes("json") && response.status !== 204;
  const content = await (isJson ? response.json() : response.text()).catch(() => {
    throw new ApiError(0, "The server's answer broke off.");
  });
  if (!response.ok) throw new ApiError(response.status, content.detail ?? response.statusText);
  return content;
}

/** Show a line under the page's bar; with no text, take it away. */
export function notify(text = "") {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  notice.hidden = !text;
}

export function notifyOf(error) {
  if (!(error instanceof ApiError)) throw error;
  notify(error.isPassing ? "The server does not answer. Reconnecting…" : error.message);
}

/** Run `refresh` now, and again and again while the tab is in sight. */
export function keepFresh(refresh, milliseconds = 1500) {
  let timer;
  let failed = false;
  async function tick() {
    clearTimeout(timer);
    try {
      if (!document.hidden) await refresh();
      if (failed) notify();
      failed = false;
    } catch (error) {
      failed = true;
      notifyOf(error);
    }
    clearTimeout(timer);
    timer = setTimeout(tick, milliseconds);
  }
  document.addEventListener("visibilitychange", tick);
  tick();
  return tick;
}
