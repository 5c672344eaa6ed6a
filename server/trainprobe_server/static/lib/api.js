// Calls the REST API, and shows the user its errors.

import { problemText } from "./labels.js";

class ApiError extends Error {
  /** `status` is 0 if the server did not respond. A 422's `detail` is a list of problems. */
  constructor(status, detail) {
    const problems = Array.isArray(detail) ? detail : [];
    super(problems.map((problem) => problemText(problem)).join(" ") || detail);
    Object.assign(this, { status, problems });
  }

  get isTransient() {
    return this.status === 0 || this.status >= 500;
  }
}

/** Requests `path` under /api/v1, and resolves to its JSON or text. Throws an `ApiError`. */
export async function api(path, { method = "GET", body, headers = {} } = {}) {
  const response = await fetch(`/api/v1${path}`, {
    method,
    headers: body ? { "Content-Type": "application/json", ...headers } : headers,
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new ApiError(0, "The server is not responding.");
  });
  if (response.status === 401 && location.pathname !== "/login") {
    location.assign(`/login?next=${encodeURIComponent(location.pathname + location.search)}`);
  }
  const isJson = response.headers.get("Content-Type")?.includes("json") && response.status !== 204;
  const content = await (isJson ? response.json() : response.text()).catch(() => {
    throw new ApiError(0, "The server's response was cut off.");
  });
  if (!response.ok) throw new ApiError(response.status, content.detail ?? response.statusText);
  return content;
}

/** Shows a notice under the navigation bar. With no text, hides it. */
export function showNotice(text = "") {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  notice.hidden = !text;
}

export function showError(error) {
  if (!(error instanceof ApiError)) throw error;
  showNotice(error.isTransient ? "The server is not responding. Reconnecting…" : error.message);
}

/**
 * Calls `refresh` now, and repeatedly while the tab is visible. Returns a function that refreshes
 * at once.
 */
export function poll(refresh, milliseconds = 1500) {
  let timer;
  let failed = false;
  async function tick() {
    clearTimeout(timer);
    try {
      if (!document.hidden) await refresh();
      if (failed) showNotice();
      failed = false;
    } catch (error) {
      failed = true;
      showError(error);
    }
    clearTimeout(timer);
    timer = setTimeout(tick, milliseconds);
  }
  document.addEventListener("visibilitychange", tick);
  tick();
  return tick;
}
