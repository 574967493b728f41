// The report's two controls. Users' text enters the page only as text nodes.
"use strict";

const MOST_RESULTS = 30;
// What lookup.py writes in the place of a row's position.
const WITHOUT_ROW = { "-1": null, "-2": "left unselected", "-3": "used for its files" };

function element(tag, style, ...children) {
  const made = document.createElement(tag);
  made.className = style;
  made.append(...children);
  return made;
}

function colourPoints(figure) {
  const select = figure.querySelector("select");
  const colour = () => {
    const styles = select.selectedOptions[0].dataset.styles.split(" ");
    figure.querySelectorAll("circle").forEach((point, n) => point.setAttribute("class", styles[n]));
    figure.querySelectorAll(".legend").forEach((own, n) => (own.hidden = n !== select.selectedIndex));
  };
  select.addEventListener("change", colour);
  colour();
}

// The records that match, with those that match exactly first.
function search(data, query, scope) {
  const wanted = query.toLowerCase();
  const [, file, line] = wanted.match(/^(?:(.*?)(?::|,? +line +|,? +)|line +)?(\d+)$/) ?? [];
  const files = data.files.map((name) => name.toLowerCase());
  const columns = data.columns.filter((_, n) => scope === "" || scope === `${n}`);
  const exact = [], partial = [];
  data.line.forEach((ownLine, record) => {
    const ownFile = files[data.file[record]], row = data.assets[0].first[record];
    const values = columns.map(([, own]) => (own[row] ?? "").toLowerCase());
    // A long value is here only as its start, and may be looked for whole.
    const isCut = (value) => value.length >= 100 && wanted.startsWith(value);
    let isExact = values.some((value) => value === wanted || isCut(value));
    if (scope === "" || scope === "place") {
      const isFile = !file || `/${ownFile}`.endsWith(`/${file.replace(/^\.?\//, "")}`);
      isExact ||= isFile && ownLine === Number(line);
      if (!line) values.push(ownFile);
    }
    if (scope === "" || scope === "reason") {
      const reasons = data.assets.flatMap((asset) => asset.aside?.[record] ?? []);
      values.push(...reasons.map(([reason]) => reason.toLowerCase()));
    }
    if (isExact) exact.push(record);
    else if (values.some((value) => value.includes(wanted))) partial.push(record);
  });
  return [...exact, ...partial];
}

function fateIn(asset, record) {
  if (asset.note) return [asset.note];
  const first = asset.first[record], said = [];
  if (first >= 0) {
    const [split, start] = asset.splits.findLast(([, own]) => own <= first);
    const more = asset.more[record] ? ` and ${asset.more[record] - 1} more` : "";
    said.push(element("div", "", `${split} row ${first - start}${more}`));
  } else if (WITHOUT_ROW[first]) {
    said.push(element("div", "", WITHOUT_ROW[first]));
  }
  for (const [reason, value, count] of asset.aside[record] ?? []) {
    const what = `${count > 1 ? `${count} rows ` : ""}set aside as ${reason}`;
    said.push(element("div", "", element("b", "", what), value ? `: ${value}` : ""));
    const limits = asset.limits.filter(([own]) => own === reason);
    said.push(...limits.map(([, text]) => element("small", "", text)));
  }
  return said;
}

// The style and the words for where a record ended.
function verdict(data, record) {
  const followed = data.assets.filter((asset) => !asset.note);
  const lost = followed.find((asset) => asset.aside[record] && asset.first[record] === -1);
  if (lost) return ["bad", `${lost.aside[record][0][0]} in ${lost.name}`];
  const last = followed.findLast((asset) => asset.first[record] !== -1);
  if (last.first[record] === -2) return ["absent", `unselected in ${last.name}`];
  return [followed.length < data.assets.length ? "warn" : "good", `reached ${last.name}`];
}

function result(data, record) {
  const row = data.assets[0].first[record];
  const values = data.columns.filter(([, own]) => own[row]);
  const title = element(
    "span", "",
    element("b", "", `${data.files[data.file[record]]}, line ${data.line[record]}`),
    ...values.map(([name, own]) => element("small", "", `${name}: ${own[row]}`)),
  );
  const [style, words] = verdict(data, record);
  const fates = data.assets.flatMap((asset) => {
    const said = fateIn(asset, record), link = element("a", "", asset.name);
    link.href = `#${asset.name}`;
    return said.length ? [element("dt", "quiet", link), element("dd", "", ...said)] : [];
  });
  const summary = element("summary", "", title, element("span", `state ${style}`, words));
  return element("details", "", summary, element("dl", "", ...fates));
}

function lookUp(card) {
  const [input, select, status] = ["input", "select", "[role=status]"].map((s) => card.querySelector(s));
  const atFirst = status.textContent;
  let data;
  const show = () => {
    data ??= JSON.parse(card.querySelector("script").textContent);
    const query = input.value.trim(), found = query ? search(data, query, select.value) : [];
    const shown = found.slice(0, MOST_RESULTS).map((record) => result(data, record));
    if (shown.length) shown[0].open = true;
    card.querySelector(".results").replaceChildren(...shown);
    const count = `${found.length.toLocaleString("en")} found`;
    const more = found.length > shown.length ? `, and the first ${shown.length} are shown` : "";
    const none = "No record matches. A record of several lines is found by its first.";
    status.textContent = !query ? atFirst : found.length ? `${count}${more}.` : none;
  };
  input.addEventListener("input", show);
  select.addEventListener("change", show);
}

document.querySelectorAll(".vectors").forEach(colourPoints);
document.querySelectorAll(".lookup:has(input)").forEach(lookUp);
