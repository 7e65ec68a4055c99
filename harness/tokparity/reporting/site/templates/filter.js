const form = document.getElementById("filters");
const fields = [...form.elements].filter((field) => field.name);
// Without separators, so that "gpt-oss" finds gpt_oss.
const plain = (text) => text.toLowerCase().replace(/[-_.\s]/g, "");
const rows = [...document.querySelectorAll("#matrix tbody tr")].map((element) => ({
  element,
  name: element.dataset.name,
  words: plain(`${element.dataset.name}|${element.dataset.source ?? ""}`),
  cells: [...element.querySelectorAll("td")].map((cell) => [cell.dataset.backend, cell.classList[0]]),
}));
const findings = [...document.querySelectorAll("#findings [data-cells]")].map((element) => ({
  element,
  name: element.dataset.name,
  words: plain(`${element.dataset.name}|${element.dataset.words}|${element.parentNode.previousSibling.textContent}`),
  cells: JSON.parse(element.dataset.cells),
}));

function filter() {
  const { q: query, status, backend } = Object.fromEntries(new FormData(form));
  const wanted = query.split(/\s+/).map(plain);
  const matches = ({ words }) => wanted.every((word) => words.includes(word));
  const fits = ({ cells }) =>
    !(status || backend) ||
    cells.some(([column, result]) => (status ? result === status : result !== "inapplicable") && (!backend || column === backend));
  // Names come first, or "llama" would find every mention of llama.cpp.
  const named = new Set(rows.filter(matches).map((row) => row.name));
  const isWanted = (finding) => (named.size ? named.has(finding.name) : matches(finding));
  const found = new Set(findings.filter(isWanted).filter(fits));
  const models = named.size ? named : new Set([...found].map((finding) => finding.name));
  for (const row of rows) row.element.hidden = !(models.has(row.name) && fits(row));
  for (const finding of findings) finding.element.hidden = !found.has(finding);
  for (const { dataset } of document.querySelectorAll("[data-column]")) hideIfEmpty(CSS.escape(dataset.column));
  form.querySelector("output").value = `${rows.filter((row) => !row.element.hidden).length} of ${rows.length} models`;
}

function hideIfEmpty(column) {
  const isUsed = document.querySelector(`tr:not([hidden]) > [data-backend="${column}"]:not(.inapplicable)`);
  for (const cell of document.querySelectorAll(`[data-column="${column}"], [data-backend="${column}"]`)) cell.hidden = !isUsed;
}

function changed() {
  filter();
  // In the address, so that a filtered view can be bookmarked.
  const chosen = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
  history.replaceState(null, "", chosen ? `?${chosen}` : location.pathname);
}

function followAddress() {
  for (const field of fields) field.value = new URLSearchParams(location.search).get(field.name) ?? "";
  filter();
  // A link to a finding must show it, whatever the filters say.
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches("[data-cells][hidden]")) {
    target.hidden = false;
    target.scrollIntoView();
  }
}

form.addEventListener("input", changed);
form.addEventListener("submit", (event) => event.preventDefault());
for (const event of ["popstate", "pageshow"]) addEventListener(event, followAddress);
form.hidden = false;
followAddress();
