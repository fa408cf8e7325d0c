// A click on a heading sorts by its column, and a second click reverses the order.
const collator = new Intl.Collator("en", { numeric: true });

function compare(first, second) {
  const difference = Number(first) - Number(second);
  return Number.isNaN(difference) ? collator.compare(first, second) : difference;
}

for (const heading of document.querySelectorAll("thead th")) {
  heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = heading.closest("table").tBodies[0];
    const rows = Array.from(body.rows, (row) => [row.cells[heading.cellIndex].textContent, row]);
    rows.sort((first, second) => sign * compare(first[0], second[0]));
    body.replaceChildren(...rows.map((entry) => entry[1]));
  });
}
