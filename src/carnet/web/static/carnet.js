// Every page works without this. It adds search as you type, copying, ticking all, local times,
// "/", and refilling a form that was refused.
const filters = document.querySelector("[data-live]");
const search = filters?.elements.q;
const { prefix } = document.documentElement.dataset;
let asking, timer;

function queryOf(changes = {}) {
  const given = { ...Object.fromEntries(new FormData(filters)), ...changes };
  return new URLSearchParams(Object.entries(given).filter(([, value]) => value));
}

async function refresh() {
  asking?.abort();
  asking = new AbortController();
  const query = queryOf();
  try {
    const response = await fetch(`${prefix}/explore/results?${query}`, { signal: asking.signal });
    if (!response.ok) return filters.submit();
    // Rendered and escaped by the server, like the rest of the page.
    const results = document.getElementById("results");
    results.innerHTML = await response.text();
    const said = results.querySelector(".pager span, .empty strong");
    document.getElementById("found").textContent = said.textContent;
    history.replaceState(null, "", `?${query}`);
    for (const link of document.querySelectorAll("[data-folder]")) {
      const { folder } = link.dataset;
      link.search = queryOf(folder ? { folder, project: "", vault: "" } : { folder });
    }
    const more = document.querySelector("[data-more]");
    if (more) more.search = queryOf({ tree: "all" });
  } catch (error) {
    if (error.name !== "AbortError") filters.submit();
  }
}

filters?.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(refresh, 200);
});

if (matchMedia("(max-width: 860px)").matches) {
  for (const part of document.querySelectorAll("[data-wide]")) part.open = false;
}

function refill({ page, action, fields }) {
  // The address is still the form's, which a reload would send again.
  history.replaceState(null, "", prefix + page);
  const sent = new URLSearchParams(fields);
  for (const name of sent.getAll("untouched")) sent.delete(name);
  sent.delete("untouched");
  const form = [...document.forms].find(
    (own) =>
      own.getAttribute("action") === prefix + action && [...sent].every(([name]) => own.elements[name]),
  );
  for (const field of form?.elements ?? []) {
    if (["checkbox", "radio"].includes(field.type)) {
      field.checked = sent.getAll(field.name).includes(field.value);
    } else if (sent.has(field.name) && !field.matches("button, [type=hidden]")) {
      field.value = sent.get(field.name);
    }
  }
  form?.closest("details")?.setAttribute("open", "");
  if (form) document.getElementById("unsaved")?.remove();
  (document.querySelector("[role=alert]") ?? form?.closest("details"))?.scrollIntoView();
}

// If the memory has changed meanwhile, the fields that were left alone must show its new values.
document.addEventListener("formdata", ({ target, formData }) => {
  for (const field of target.elements.seen ? target.elements : []) {
    const initial = field.options
      ? (field.querySelector("[selected]") ?? field.options[0])?.value
      : field.defaultValue;
    const isTyped = field.matches("textarea, select, input:not([type])");
    if (isTyped && field.value === initial) formData.append("untouched", field.name);
  }
});

const refused = document.querySelector("[data-refill]");
if (refused) refill(JSON.parse(refused.dataset.refill));

for (const time of document.querySelectorAll("[data-exact]")) {
  time.title = time.textContent;
  // Swedish has the order of ISO 8601.
  time.textContent = new Date(time.dateTime).toLocaleString("sv", {
    dateStyle: "short",
    timeStyle: "long",
  });
}

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey) return;
  if (event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search ? search.focus() : location.assign(`${prefix}/explore`);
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
