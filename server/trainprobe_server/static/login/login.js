import { api } from "../lib/api.js";

const link = new URLSearchParams(location.hash.slice(1));
const wanted = link.get("next") ?? new URLSearchParams(location.search).get("next") ?? "/";
history.replaceState(null, "", location.pathname + location.search);

async function signIn(token) {
  try {
    await api("/session", { method: "POST", body: { token } });
    const next = URL.parse(wanted, location.origin);
    location.replace(next?.origin === location.origin ? next.href : "/");
  } catch (error) {
    document.getElementById("problem").textContent = error.message;
  }
}

document.getElementById("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(document.getElementById("token").value);
});
// Pasting a link into a tab that shows this page changes only the fragment.
addEventListener("hashchange", () => location.reload());
if (link.has("token")) signIn(link.get("token"));
