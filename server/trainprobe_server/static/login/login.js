// The sign-in page. It accepts a token, or a link whose fragment holds one.

import { api } from "../lib/api.js";

const link = new URLSearchParams(location.hash.slice(1));
const requested = new URLSearchParams(location.search).get("next");
const fragment = link.has("token") ? "" : location.hash;
history.replaceState(null, "", location.pathname + location.search);

// A sign-in link opens in a new tab, so the requested page is passed on through localStorage.
const STORAGE_KEY = "wanted";
const REMEMBER_MILLISECONDS = 30 * 60_000;
if (requested && requested + fragment !== "/")
  localStorage.setItem(STORAGE_KEY, JSON.stringify({ path: requested + fragment, at: Date.now() }));
const remembered = JSON.parse(localStorage.getItem(STORAGE_KEY));
const recent = remembered && Date.now() - remembered.at < REMEMBER_MILLISECONDS && remembered.path;
const destination = recent || link.get("next") || "/";

async function signIn(token) {
  try {
    await api("/session", { method: "POST", body: { token } });
    localStorage.removeItem(STORAGE_KEY);
    const next = URL.parse(destination, location.origin);
    location.replace(next?.origin === location.origin ? next.href : "/");
  } catch (error) {
    document.getElementById("problem").textContent = error.message;
  }
}

document.getElementById("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = document.getElementById("token").value;
  // Accept a pasted sign-in link as well as a bare token.
  signIn(typed.match(/#token=([^&\s]+)/)?.[1] ?? typed);
});
document.getElementById("submit").disabled = false;
// Pasting a link into a tab that shows this page changes only the fragment.
addEventListener("hashchange", () => location.reload());
if (link.has("token")) signIn(link.get("token"));
