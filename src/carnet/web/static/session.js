// A session's pages lie under a secret prefix (see sessions.py). Storage, unlike a cookie, belongs
// to one port, so the prefix is kept there, and a bookmark or a link is led to it.
{
  const { prefix, session } = document.documentElement.dataset;
  const kept = localStorage.getItem("prefix");
  if (session === "open" && prefix) {
    localStorage.setItem("prefix", prefix);
  } else if (session === "sought" && kept === prefix) {
    localStorage.removeItem("prefix");
  } else if (session === "sought" && kept) {
    const { pathname, search, hash } = location;
    location.replace(kept + pathname.slice(prefix.length) + search + hash);
  }
}
