// The picker. A choice is { show, by, as }, in names and labels, so that its link outlives a refit.
// It lives in the browser's history, and the dropdowns and the table are both drawn from there.
const positionOf = new Map(Object.entries(data.columns).map(([position, column]) => [column.name, position]));
const addressOf = (choice) => `#${new URLSearchParams(choice)}`;

// The tables that two columns can make, by what the link calls them.
function figuresOf(show, by) {
  const [shares, mean] = [0, 1].map((isMean) => viewAt.get([positionOf.get(show), positionOf.get(by), isMean].join()));
  const labels = shares ? data.columns[shares.topic[0]].labels : [];
  const figures = labels.map((label, level) => [`share:${label}`, { view: shares, level, text: `share “${label}”` }]);
  // Of two levels, one says it all.
  if (labels.length > 2) figures.unshift(["shares", { view: shares, level: null, text: "all shares" }]);
  else if (shares?.level) figures.reverse();
  if (mean) figures.push(["mean", { view: mean, level: 0, text: "mean" }]);
  return new Map(figures);
}

function choiceOf(view, level) {
  const [target, by] = view.topic.slice(0, 2).map((column) => data.columns[column]);
  return { show: target.name, by: by.name, as: view.topic[2] ? "mean" : `share:${target.labels[level]}` };
}

function display(choice) {
  const answer = element("answer");
  const figures = figuresOf(choice.show, choice.by);
  const as = figures.has(choice.as) ? choice.as : [...figures.keys()][0];
  element("target").value = choice.show;
  element("by").value = choice.by;
  for (const option of element("by").options) {
    option.disabled = ![choice.show, choice.by].includes(option.value) && !figuresOf(choice.show, option.value).size;
  }
  element("figure").replaceChildren(...[...figures].map(([key, { text }]) => new Option(text, key, false, key === as)));
  answer.replaceChildren();
  if (!as) {
    const lacking = `This page does not hold ${choice.show} by ${choice.by}. Pick another pair, or ask whoever has the model.`;
    return added(answer, "p", choice.show === choice.by ? "Choose two different columns." : lacking);
  }
  const { view, level } = figures.get(as);
  const table = tableOf(view, level);
  const heading = added(answer, "h3", `${table.title} `);
  if (view.rows.length) added(heading, "span", view.basis, "basis");
  drawFigure(added(answer, "figure"), table, addressOf({ ...choice, as }));
  if (view.basis !== "observed") drawPairJoins(answer, view);
}

function choose(show, by, as) {
  const choice = { show, by, ...(as && { as }) };
  history.pushState(choice, "", addressOf(choice));
  arrive();
}

// An address of a section keeps the choice that was showing, so that Back can return to it.
function arrive() {
  const asked = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const isLink = "show" in asked && "by" in asked;
  const isNew = !history.state;
  current = isLink ? asked : (history.state ?? current);
  history.replaceState(current, "");
  display(current);
  if (isLink && isNew) element("explore").scrollIntoView();
}

let current = null;
for (const figure of document.querySelectorAll("figure[data-topic]")) {
  const [view, level] = [viewAt.get(figure.dataset.topic), Number(figure.dataset.level)];
  drawFigure(figure, tableOf(view, level), addressOf(choiceOf(view, level)));
  current ??= choiceOf(view, level);
}
if (data.views.length) {
  const [target, by, figure] = ["target", "by", "figure"].map(element);
  for (const select of [target, by]) {
    const groups = new Map();
    for (const { name, table } of Object.values(data.columns)) {
      if (!groups.has(table)) groups.set(table, Object.assign(added(select, "optgroup"), { label: table }));
      groups.get(table).append(new Option(name, name));
    }
  }
  target.addEventListener("change", () => choose(target.value, by.value));
  for (const select of [by, figure]) select.addEventListener("change", () => choose(target.value, by.value, figure.value));
  element("swap").addEventListener("click", () => choose(by.value, target.value));
  addEventListener("popstate", arrive);
  current ??= choiceOf(data.views[0], data.views[0].level);
  arrive();
}
