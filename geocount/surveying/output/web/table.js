// Sorting the table of blocks, and going from a block to the map.
const table = byId("blocks"), body = table.tBodies[0];
// In the order of the map's blocks.
const tableRows = [...body.rows];
const words = new Intl.Collator("en", { numeric: true });
// A few trees can put a block at either end of these columns.
const RATES = ["stocking_pct", "per_ha"];
// The first click brings the worst blocks to the top.
const MOST_FIRST = ["gaps", "weak", "lost", "not_assessed_ha"];

body.onclick = (event) => {
  const row = event.target.closest("tr"), block = tableRows.indexOf(row);
  if (!blocks.shapes[block]?.length) return;
  tableRows[chosen.block]?.removeAttribute("aria-current");
  row.setAttribute("aria-current", "true");
  chosen.block = block;
  const [left, top, right, bottom] = blocks.boxes[block], margin = 2 * map.spacing;
  show([left - margin, top - margin, right + margin, bottom + margin]);
  canvas.scrollIntoView({ block: "center" });
  canvas.focus({ preventScroll: true });
};

table.tHead.onclick = (event) => {
  const heading = event.target.closest("th");
  if (!heading) return;
  const { name, numeric } = heading.dataset, before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : MOST_FIRST.includes(name);
  const keyed = tableRows.map((row) => {
    const text = row.cells[heading.cellIndex].textContent.trim();
    const number = numeric === undefined ? 0 : parseFloat(text.replaceAll(",", ""));
    // Whichever way the column is sorted, slivers follow the real blocks, and blocks with no value come last.
    const tier = !text || Number.isNaN(number) ? 2 : Number(RATES.includes(name) && row.classList.contains("sliver"));
    return { row, text, number, tier };
  });
  keyed.sort((a, b) => a.tier - b.tier || (descending ? -1 : 1) * (a.number - b.number || words.compare(a.text, b.text)));
  for (const cell of heading.parentNode.cells) cell.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  body.replaceChildren();
  for (const { row } of keyed) body.append(row);
  byId("scroller").scrollTop = 0;
};
