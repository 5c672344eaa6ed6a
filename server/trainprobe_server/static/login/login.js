import { api } from "../lib/api.js";

const link = new URLSearchParams(location.hash.slice(1));
const asked = new URLSearchParams(location.search).get("next");
const fragment = link.has("token") ? "" : location.hash;
history.replaceState(null, "", location.pathname + location.search);

// A sign-in link opens in a tab of its own, which must learn what page was asked for.
const [WANTED, WANTED_MILLISECONDS] = ["wanted", 30 * 60_000];
if (asked && asked + fragment !== "/")
  localStorage.setItem(WANTED, JSON.stringify({ path: asked + fragment, at: Date.now() }));
const earlier = JSON.parse(localStorage.getItem(WANTED));
const recent = earlier && Date.now() - earlier.at < WANTED_MILLISECONDS && earlier.path;
const wanted = recent || link.get("next") || "/";

async function signIn(token) {
  try {
    await api("/session", { method: "POST", body: { token } });
    localStorage.removeItem(WANTED);
    const next = URL.parse(wanted, location.origin);
    location.replace(next?.origin === location.origin ? next.href : "/");
  } catch (error) {
    document.getElementById("problem").textContent = error.message;
  }
}

document.getElementById("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = document.getElementById("token").value;
  // A whole sign-in link does as well as the token in it.
  signIn(typed.match(/#token=([^&\s]+)/)?.[1] ?? typed);
});
document.getElementById("submit").disabled = false;
// Pasting a link into a tab that shows this page changes only the fragment.
addEventListener("hashchange", () => location.reload());
if (link.has("token")) signIn(link.get("token"));
