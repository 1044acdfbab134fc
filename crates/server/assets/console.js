// Keeps pages current by fetching them again, and drives the editor. Text from the server is only
// ever set as text.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

const byId = (id) => document.getElementById(id);
const pause = (seconds) => new Promise((resume) => setTimeout(resume, seconds * 1000));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function fetchPage(url) {
  const response = await fetch(url, { headers: { Accept: "text/html" } });
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Changes only what differs, so that focus, scrolling and a click in progress survive.
function reconcile(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!shown.cloneNode().isEqualNode(fresh.cloneNode())) return shown.replaceWith(fresh);
  const [old, next] = [[...shown.childNodes], [...fresh.childNodes]];
  next.forEach((child, index) => (old[index] ? reconcile(old[index], child) : shown.append(child)));
  old.slice(next.length).forEach((child) => child.remove());
}

async function keepCurrent() {
  for (let live; (live = document.querySelector("[data-live]")); ) {
    await pause(live.dataset.live);
    if (document.hidden || !getSelection().isCollapsed) continue;
    const page = await fetchPage(location.href).catch(() => null);
    byId("offline").hidden = Boolean(page);
    if (!page) continue;
    // A search that ran out of time would lose the rows that it went on to find.
    if (page.querySelector("[data-unfinished]")) continue;
    reconcile(live, page.getElementById(live.id));
  }
}

// The server searches for a moment at a time, and says where it stopped.
async function searchOn() {
  const wanted = 50;
  for (let link; (link = document.querySelector("[data-unfinished]")); ) {
    byId("lists").removeAttribute("data-live");
    if (byId("found").rows.length >= wanted) return;
    const page = await fetchPage(link.href);
    byId("found").append(...page.getElementById("found").rows);
    byId("older").replaceWith(page.getElementById("older") ?? "");
  }
}

async function cancel(button) {
  button.disabled = true;
  const response = await fetch(`/cancel_query?query_id=${button.dataset.cancel}`, { method: "POST" });
  if (!response.ok) alert(await response.text());
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
}

function tableOf({ columns, rows }) {
  const kinds = columns.map((column) => (column.is_numeric ? "number" : ""));
  const headings = columns.map((column, index) => element("th", { className: kinds[index] }, column.name));
  const cell = (text, index) =>
    element("td", { className: `${kinds[index]} ${text === null ? "quiet" : ""}` }, text ?? "NULL");
  const body = element("tbody", {}, ...rows.map((row) => element("tr", {}, ...row.map(cell))));
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
  return element("div", { className: "card scroll" }, table);
}

function partsOf(outcome) {
  if (outcome.error) return [element("pre", { className: "notice bad" }, outcome.error)];
  let count = outcome.has_more_rows ? `The first ${outcome.rows.length} rows` : `${outcome.rows.length} row(s)`;
  if (outcome.columns.length === 0) count = outcome.rows_written === null ? "Done" : `Wrote ${outcome.rows_written} row(s)`;
  const link = outcome.query_id ? element("a", { href: `/query?query_id=${outcome.query_id}` }, "Plan and diagnosis") : "";
  return [
    element("p", { className: "quiet" }, `${count} in ${outcome.elapsed}. `, link),
    ...outcome.warnings.map((warning) => element("p", { className: "notice warn" }, warning)),
    outcome.columns.length > 0 ? tableOf(outcome) : "",
  ];
}

function startEditor(form) {
  const { sql, database, run, stop } = form.elements;
  sql.value = sessionStorage.sql ?? "";
  sql.oninput = () => (sessionStorage.sql = sql.value);
  sql.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run.click();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const stopper = new AbortController();
    stop.onclick = () => stopper.abort(new Error("Stopped"));
    [run.disabled, stop.disabled] = [true, false];
    byId("result").replaceChildren(element("p", { className: "quiet" }, "Running…"));
    const text = sql.value.slice(sql.selectionStart, sql.selectionEnd).trim() || sql.value;
    const outcome = await fetch("/editor", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ sql: text, database: database.value }),
      signal: stopper.signal,
    })
      .then(async (response) => (response.ok ? response.json() : { error: await response.text() }))
      .catch((error) => ({ error: error.message }));
    byId("result").replaceChildren(...partsOf(outcome));
    [run.disabled, stop.disabled] = [false, true];
  };
}

addEventListener("DOMContentLoaded", () => {
  byId("theme").onclick = switchTheme;
  addEventListener("click", ({ target }) => target.dataset?.cancel && cancel(target));
  if (byId("editor")) startEditor(byId("editor"));
  searchOn().then(keepCurrent);
});
