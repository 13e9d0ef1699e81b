// Every page works without this. It adds search as you type, copying, ticking all, and "/".
const search = document.querySelector("[data-live]");
let asking, timer;

async function refresh() {
  asking?.abort();
  asking = new AbortController();
  const query = new URLSearchParams(new FormData(search.form));
  try {
    const response = await fetch(`/explore/results?${query}`, { signal: asking.signal });
    if (!response.ok) return search.form.submit();
    // Rendered and escaped by the server, like the rest of the page.
    document.getElementById("results").innerHTML = await response.text();
    history.replaceState(null, "", `?${query}`);
  } catch (error) {
    if (error.name !== "AbortError") search.form.submit();
  }
}

search?.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(refresh, 120);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey) return;
  if (event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search ? search.focus() : location.assign("/explore");
});

document.addEventListener("click", async ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const box of target.form.querySelectorAll("[name=id]")) box.checked = target.checked;
  }
  if (target.matches("[data-copy]")) {
    const source = document.getElementById(target.dataset.copy);
    // There is no clipboard on a plain-HTTP page of another machine.
    if (!navigator.clipboard) return getSelection().selectAllChildren(source);
    await navigator.clipboard.writeText(source.textContent);
    target.dataset.label ??= target.textContent;
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = target.dataset.label), 1500);
  }
});
