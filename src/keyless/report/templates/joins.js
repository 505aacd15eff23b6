// Shared columns in the middle, and what they join on either side. Rows are of equal height.
function drawJoins(parent, ends, names) {
  const shared = names.slice(0, data.mostShared);
  const height = (place, among) => (100 * (place + 0.5)) / among.length;
  const linesTo = (end, name) => end.lines.filter(([column]) => column === name);
  const picture = added(parent, "div", "", "joins");
  const [left, leftLines, middle, rightLines, right] = [0, 1, 2, 3, 4].map(() => added(picture, "div"));
  const sides = [0, 1].map((side) => ends.filter((_, place) => place % 2 === side));
  const shape = (holder, tag, attributes) => {
    const made = holder.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
    for (const pair of Object.entries(attributes)) made.setAttribute(...pair);
    return made;
  };
  [[left, leftLines, 0], [right, rightLines, 100]].forEach(([boxes, lines, x], side) => {
    const svg = shape(lines, "svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });
    sides[side].forEach((end, place, among) => {
      added(boxes, "p", end.name).style.borderColor = end.colour;
      shared.forEach((name, row) => {
        const [from, to] = [height(place, among), height(row, shared)];
        for (const [, strength, width] of linesTo(end, name)) {
          const d = `M${x} ${from}C50 ${from} 50 ${to} ${100 - x} ${to}`;
          shape(svg, "path", { d, stroke: end.colour, "stroke-width": width, "stroke-dasharray": strength ? 0 : 4 });
        }
      });
    });
  });
  for (const name of shared) {
    const strengths = added(added(middle, "p", name), "small");
    for (const end of sides.flat()) {
      for (const [, strength] of linesTo(end, name).filter((line) => line[1])) {
        const figure = Object.assign(added(strengths, "span", strength), { title: end.name });
        figure.style.color = end.colour;
      }
    }
  }
  const more = names.length - shared.length;
  if (more) added(parent, "p", `${more} weaker shared columns are not drawn.`, "note");
}

// The shared columns that both tables hold or, in a chain of tables, that either does.
function drawPairJoins(parent, view) {
  const ends = view.topic.slice(0, 2).map((column) => data.columns[column]);
  const strengths = (name) => ends.flatMap((end) => end.lines.filter(([column]) => column === name).map((line) => +line[1]));
  const holding = (count) => data.shared.filter((name) => strengths(name).length >= count);
  const carried = (name) => strengths(name).reduce((a, b) => a * b);
  const names = holding(2).length ? holding(2) : holding(1);
  added(parent, "h3", `What joins ${ends[0].name} and ${ends[1].name}`);
  drawJoins(parent, ends, names.sort((a, b) => carried(b) - carried(a)));
  added(parent, "p", "Each figure is a strength, from 0 to 1. A shared column carries a link only if both its lines are wide.", "note");
}

if (element("tables-joined")) drawJoins(element("tables-joined"), data.tables, data.shared);
