const form = document.getElementById("filters");
const fields = [...form.elements].filter((field) => field.name);
const libraries = document.getElementById("libraries");
// Without separators, so that "gpt-oss" finds gpt_oss.
const plain = (text) => text.toLowerCase().replace(/[-_.\s]/g, "");
const rows = [...document.querySelectorAll("#matrix tbody tr")].map((element) => ({
  element,
  name: element.dataset.name,
  words: plain(`${element.dataset.name}|${element.dataset.source ?? ""}`),
  cells: [...element.querySelectorAll("td[data-backend]")].map((cell) => [cell.dataset.backend, cell.dataset.results]),
}));
// Only what a reader can see is searched, which leaves out the notes.
const findings = [...document.querySelectorAll("#findings [data-cells]")].map((element) => ({
  element,
  name: element.dataset.name,
  words: element.closest("details") ? "" : plain(element.closest("li").querySelector(".summary").textContent),
  cells: JSON.parse(element.dataset.cells),
}));

function filter() {
  const { q: query, status, backend } = Object.fromEntries(new FormData(form));
  const wanted = query.split(/\s+/).map(plain);
  const matches = ({ words }) => wanted.every((word) => words.includes(word));
  const hasResult = (results) => (status ? results.split(" ").includes(status) : results !== "skipped");
  const fits = ({ cells }) => !(status || backend) || cells.some(([column, results]) => hasResult(results) && (!backend || column === backend));
  // Names come first, or "llama" would find every mention of llama.cpp.
  const named = new Set(rows.filter(matches).map((row) => row.name));
  const isWanted = (finding) => (named.size ? named.has(finding.name) : matches(finding));
  const found = new Set(findings.filter(isWanted).filter(fits));
  const models = named.size ? named : new Set([...found].map((finding) => finding.name));
  for (const row of rows) row.element.hidden = !(models.has(row.name) && fits(row));
  for (const finding of findings) finding.element.hidden = !found.has(finding);
  for (const { dataset } of document.querySelectorAll("[data-column]")) hideIfEmpty(dataset.column, backend || status === "skipped");
  const shown = rows.filter((row) => !row.element.hidden);
  if (libraries && shown.some((row) => isFoundOnlyInLibraries(row, fits))) libraries.checked = true;
  const count = `${shown.length} of ${rows.length} models`;
  form.querySelector("output").value = named.size ? count : `No model has that name${shown.length ? `; ${count} have a finding with those words` : ""}`;
  for (const link of document.querySelectorAll(".top a[data-keeps-filter]")) link.search = chosen();
}

function isFoundOnlyInLibraries(row, fits) {
  const hidden = new Set([...row.element.querySelectorAll(".library")].map((cell) => cell.dataset.backend));
  return !fits({ cells: row.cells.filter(([column]) => !hidden.has(column)) });
}

function hideIfEmpty(column, isAskedFor) {
  const name = CSS.escape(column);
  const isUsed = isAskedFor || document.querySelector(`tr:not([hidden]) > [data-backend="${name}"]:not(.inapplicable)`);
  for (const cell of document.querySelectorAll(`[data-column="${name}"], [data-backend="${name}"]`)) cell.hidden = !isUsed;
}

// In the address, so that a filtered view can be bookmarked. A page with fewer fields passes the others on.
function chosen() {
  const query = new URLSearchParams(location.search);
  for (const { name, value } of fields) value ? query.set(name, value) : query.delete(name);
  return query.toString();
}

function changed() {
  history.replaceState(null, "", chosen() ? `?${chosen()}` : location.pathname);
  filter();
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
