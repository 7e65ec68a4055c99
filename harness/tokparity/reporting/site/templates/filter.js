const form = document.getElementById("filters");
const fields = ["q", "status", "backend"];
const rows = [...document.querySelectorAll("#matrix tbody tr")].map((element) => ({
  element,
  words: element.dataset.words.toLowerCase(),
  cells: [...element.querySelectorAll("td")].map((cell) => [cell.className, cell.dataset.backend]),
}));
const findings = [...document.querySelectorAll(".finding")].map((element) => ({
  element,
  words: element.textContent.toLowerCase(),
  cells: JSON.parse(element.dataset.backends).map((backend) => [element.dataset.status, backend]),
}));

function filter() {
  const [query, status, backend] = fields.map((name) => form.elements[name].value);
  const wanted = query.toLowerCase().split(/\s+/);
  const fits = ([own, column]) => (status ? own === status : !backend || own !== "inapplicable") && (!backend || column === backend);
  for (const { element, words, cells } of [...rows, ...findings]) {
    element.hidden = !(wanted.every((word) => words.includes(word)) && cells.some(fits));
  }
  form.querySelector("output").value = `${rows.filter((row) => !row.element.hidden).length} of ${rows.length} models`;
}

function changed() {
  filter();
  // In the address, so that a filtered view can be bookmarked.
  const chosen = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
  history.replaceState(null, "", chosen ? `?${chosen}` : location.pathname);
}

for (const name of fields) form.elements[name].value = new URLSearchParams(location.search).get(name) ?? "";
form.addEventListener("input", changed);
form.addEventListener("submit", (event) => event.preventDefault());
// A link to a finding must show it, whatever the filters say.
addEventListener("hashchange", () => {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches(".finding[hidden]")) {
    target.hidden = false;
    target.scrollIntoView();
  }
});
form.hidden = false;
filter();
