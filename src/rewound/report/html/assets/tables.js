// Sorts a table by one column: by data-value where its cells have one. A cell with no figure always goes last.
function sortBy(heading, descending) {
  const body = heading.closest("table").tBodies[0];
  const cellOf = (row) => row.cells[heading.cellIndex];
  const isNumeric = [...body.rows].some((row) => "value" in cellOf(row).dataset);
  const sign = descending ? -1 : 1;
  const collator = new Intl.Collator("en", { numeric: true });

  const order = (one, other) => {
    if (!isNumeric) return sign * collator.compare(cellOf(one).textContent, cellOf(other).textContent);
    const [a, b] = [one, other].map((row) => parseFloat(cellOf(row).dataset.value));
    return isNaN(a) || isNaN(b) ? isNaN(a) - isNaN(b) : sign * (a - b);
  };
  for (const each of heading.parentElement.cells) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  body.append(...[...body.rows].sort(order));
}

document.addEventListener("click", ({ target }) => {
  const heading = target.closest("table.sortable th");
  if (!heading) return;
  const was = heading.getAttribute("aria-sort");
  sortBy(heading, was ? was === "ascending" : heading.classList.contains("number"));
});
