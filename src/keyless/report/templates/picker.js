"use strict";
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("pairs").textContent);
const target = element("target");
const by = element("by");
const percent = (tenths) => `${(tenths / 10).toFixed(1)}%`;

function added(parent, tag, text, className = "") {
  const child = Object.assign(document.createElement(tag), { textContent: text, className });
  return parent.appendChild(child);
}

// A cell is its estimate, then how far the two ends of each range lie from it.
function row(label, [estimate, ...reaches]) {
  const line = element("row").content.firstElementChild.cloneNode(true);
  const part = (name) => line.querySelector(`.${name}`);
  const words = [];
  part("label").textContent = label;
  part("value").textContent = percent(estimate);
  part("dot").style.left = percent(estimate);
  ["likely", "ci", "bound"].forEach((name, place) => {
    if (2 * place >= reaches.length) return part(name).remove();
    const [low, high] = [estimate - reaches[2 * place], estimate + reaches[2 * place + 1]];
    Object.assign(part(name).style, { left: percent(low), width: percent(high - low) });
    const span = `${percent(low)} to ${percent(high)}`;
    if (name === "likely") part("span").textContent = span;
    words.push(`${part(name).dataset.words}: ${span}`);
  });
  part("track").title = words.join("\n");
  return line;
}

function show() {
  const answer = element("answer");
  answer.replaceChildren();
  const found = data.answers[`${target.value},${by.value}`];
  if (!found) return added(answer, "p", "Choose two different columns.");
  const [packed, remarks, emptyGroups, error] = found;
  const numbers = Array.from(packed, (c) => c.charCodeAt(0) - (c < "\x7f" ? 96 : 160));
  const [levels, groups] = [data.labels[target.value], data.labels[by.value]];
  const width = numbers.length / (levels.length * groups.length);
  added(answer, "h3", `Shares of ${data.names[target.value]} by ${data.names[by.value]}`);
  for (const remark of remarks) added(answer, "p", data.sentences[remark], "note");
  if (error) {
    const within = `within about ${Math.max(error, 0.1)} points in the smallest group`;
    added(answer, "p", `The simulation is precise to ${within}; the ranges allow for it.`, "note");
  }
  groups.forEach((group, place) => {
    if (emptyGroups.includes(place)) return;
    added(answer, "h4", `${data.names[by.value]}: ${group}`);
    levels.forEach((label, level) => {
      const start = (place * levels.length + level) * width;
      answer.append(row(label, numbers.slice(start, start + width)));
    });
  });
}

[target, by].forEach((select, place) => {
  data.names.forEach((name, value) => select.add(new Option(name, value)));
  select.value = data.start[place];
  select.addEventListener("change", show);
});
element("swap").addEventListener("click", () => {
  [target.value, by.value] = [by.value, target.value];
  show();
});
show();
