"use strict";
// Text from tests enters the page only as text nodes. Long lists are built a page at a time.
const { tests, words, outcomes, causes, unchecked, absorbed, histories } = JSON.parse(document.getElementById("data").textContent);
const [FILE, NAME, OUTCOME, SECONDS, WORKER, BEGAN, LAST_SECONDS, MESSAGE, OP, DEVICE, DTYPE, LAYOUT] = Array(12).keys();
const AXES = { op: OP, device: DEVICE, dtype: DTYPE, layout: LAYOUT };
// The worst first.
const MARKS = { crashed: "✗", timeout: "✗", failed: "✗", not_run: "?", flaky: "~", xfailed: "×", passed: "✓", xpassed: "✓", skipped: "–" };
const RANKS = outcomes.map((outcome) => Object.keys(MARKS).indexOf(outcome));
const PAGE = 25;

const byId = (id) => document.getElementById(id);
const idOf = (test) => words[test[FILE]] + (test[NAME] ? `::${test[NAME]}` : "");
const isFailure = (test) => RANKS[test[OUTCOME]] < 3;
const counted = (number) => number.toLocaleString("en");

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function folded(heading, fill, open) {
  const details = make("details", "", make("summary", "", ...heading));
  let filled = false;
  const fillOnce = () => filled || ((filled = true), fill(details));
  details.addEventListener("toggle", fillOnce);
  if (open) (details.open = true), fillOnce();
  return details;
}

function list(parent, items, render, from = 0) {
  parent.append(...items.slice(from, from + PAGE).map((item) => render(item)));
  if (items.length <= from + PAGE) return;
  const more = make("button", "", `Show more of ${counted(items.length - from - PAGE)}`);
  more.onclick = () => (more.remove(), list(parent, items, render, from + PAGE));
  parent.append(more);
}

function attemptParts({ outcome, seconds, message, details, output }, first, total) {
  const which = seconds.length > 1 ? `Attempts ${first} to ${first + seconds.length - 1} of ${total}, all alike` : `Attempt ${first} of ${total}`;
  const [line, ...notes] = message.split("\n");
  const block = (title, text) => text && folded([title], (parent) => parent.append(make("pre", "", text)));
  return [
    line && make("pre", "error", make("b", "", line), ...notes.map((note) => `\n${note}`)),
    total > 1 && make("p", "legend", `${which}: ${outcome}, ${seconds.join(" s, ")} s`),
    block("Traceback", details),
    block("Output", output),
  ].filter(Boolean);
}

function testRow(row) {
  const test = tests[row], outcome = outcomes[test[OUTCOME]], past = histories[row];
  const heading = [
    make("span", `mark ${outcome}`, `${MARKS[outcome]} ${outcome.replace("_", " ")}`),
    make("code", "", idOf(test)),
    make("span", "seconds", `${test[SECONDS]} s`),
  ];
  return folded(heading, (details) => {
    if (!past) return details.append(make("p", "", words[test[MESSAGE]] || "Nothing more was recorded."));
    const total = past.attempts.reduce((sum, alike) => sum + alike.seconds.length, 0);
    let first = 1;
    for (const alike of past.attempts) {
      details.append(make("div", "attempt", ...attemptParts(alike, first, total)));
      first += alike.seconds.length;
    }
    details.append(make("pre", "rerun", past.rerun));
  });
}

function showFailures() {
  byId("failures").hidden = !causes.length;
  list(byId("failures"), causes, ([[count, title, scope, example, rerun], rows]) => make("article", "cause",
    make("span", "mark", count),
    make("div", "",
      make("h3", "", title),
      ...(scope ? [make("p", "scope", scope)] : []),
      ...(example ? [make("p", "example", make("code", "", example))] : []),
      make("pre", "rerun", rerun),
      folded([rows.length > 1 ? "The tests" : "The test"], (details) => list(details, rows, testRow)),
    ),
  ));
}

function showUnchecked() {
  byId("unchecked").hidden = !unchecked.length;
  list(byId("unchecked"), unchecked, ([ops, phrases]) => {
    const more = ops.length > 3 ? ` and ${counted(ops.length - 3)} more` : "";
    const line = `${ops.slice(0, 3).join(", ")}${more}: ${phrases.join(", ")} not checked`;
    return more ? folded([line], (details) => details.append(make("p", "", ops.join(", ")))) : make("p", "row", line);
  });
}

function showAbsorbed() {
  byId("absorbed").hidden = !absorbed.length;
  const wayRow = ([way, samples]) => make("p", "", make("span", "mark", `${counted(samples)} ${samples > 1 ? "samples" : "sample"}`), make("code", "", way));
  if (absorbed.length) byId("absorbed").append(folded(
    [`${counted(absorbed.length)} ${absorbed.length > 1 ? "entries" : "entry"}`],
    (details) => list(details, absorbed, ([entry, ways]) => {
      const row = make("div", "row", make("code", "", entry));
      list(row, ways, wayRow);
      return row;
    }),
    absorbed.length <= 5,
  ));
}

function search() {
  const terms = byId("search").value.split(/\s+/).filter(Boolean).map((term) => {
    const [, axis, value] = /^(op|device|dtype|layout):(.*)/.exec(term) || [];
    if (axis) return (test) => words[test[AXES[axis]]] === value;
    const needle = term.toLowerCase(), inWords = words.map((word) => word.toLowerCase().includes(needle));
    return (test) => inWords[test[MESSAGE]] || idOf(test).toLowerCase().includes(needle);
  });
  const wanted = byId("outcome").value, byRank = RANKS.map(() => []);
  tests.forEach((test, row) => {
    if ((!wanted || outcomes[test[OUTCOME]] === wanted) && terms.every((fits) => fits(test))) byRank[RANKS[test[OUTCOME]]].push(row);
  });
  const rows = [].concat(...byRank);
  byId("found").textContent = `${counted(rows.length)} of ${counted(tests.length)}`;
  byId("results").replaceChildren();
  list(byId("results"), rows, testRow);
}

function showGrid() {
  const planes = new Map();
  const within = (map, key, fresh) => map.get(key) || (map.set(key, fresh()), map.get(key));
  for (const test of tests) {
    if (!test[OP] || !test[DTYPE]) continue;
    const ops = within(planes, `layout:${words[test[LAYOUT]]} device:${words[test[DEVICE]]}`, () => new Map());
    const cell = within(within(ops, words[test[OP]], () => new Map()), words[test[DTYPE]], () => ({ worst: test[OUTCOME], failures: 0, tests: 0 }));
    if (RANKS[test[OUTCOME]] < RANKS[cell.worst]) cell.worst = test[OUTCOME];
    cell.failures += isFailure(test);
    cell.tests += 1;
  }
  if (!planes.size) return;
  const failing = (cells) => [...cells.values()].some((cell) => cell.failures);
  const hasFailures = (plane) => [...planes.get(plane).values()].some(failing);
  const order = [...planes.keys()].sort((a, b) => hasFailures(b) - hasFailures(a) || planes.get(b).size - planes.get(a).size);
  byId("plane").append(...order.map((plane) => new Option(plane.replace(/\w+:/g, "").replace(" ", " on ") + (hasFailures(plane) ? " ✗" : ""), plane)));
  byId("troubled").checked = hasFailures(order[0]) && planes.get(order[0]).size > PAGE;

  function draw() {
    const plane = byId("plane").value, ops = planes.get(plane);
    const dtypes = [...new Set([...ops.values()].flatMap((cells) => [...cells.keys()]))].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    const rows = [...ops.keys()].sort().filter((op) => !byId("troubled").checked || failing(ops.get(op))).map((op) =>
      make("tr", "", make("th", "", op), ...dtypes.map((dtype) => {
        const cell = ops.get(op).get(dtype);
        if (!cell) return make("td", "");
        const outcome = outcomes[cell.worst], button = make("button", outcome, MARKS[outcome] + (cell.failures || ""));
        button.title = `${op} in ${dtype}: ${cell.tests} tests, at worst ${outcome}`;
        button.value = `op:${op} dtype:${dtype} ${plane}`;
        return make("td", "", button);
      })));
    byId("cells").replaceChildren(make("thead", "", make("tr", "", make("th", ""), ...dtypes.map((dtype) => make("th", "", dtype)))), make("tbody", "", ...rows));
  }
  byId("plane").onchange = byId("troubled").onchange = draw;
  byId("cells").onclick = ({ target }) => {
    if (!target.value) return;
    byId("search").value = target.value;
    byId("outcome").value = "";
    search();
    byId("tests").scrollIntoView();
  };
  byId("grid").hidden = false;
  draw();
}

function showSlowest() {
  const least = Float64Array.from(tests, (test) => test[SECONDS]).sort().at(-10) || 0;
  const rows = [...tests.keys()].filter((row) => tests[row][SECONDS] >= least && tests[row][SECONDS] > 0);
  byId("slowest").append(...rows.sort((a, b) => tests[b][SECONDS] - tests[a][SECONDS]).slice(0, 10).map((row) => testRow(row)));
}

function showTimeline() {
  const timed = tests.filter((test) => test[BEGAN]);
  if (!timed.length) return;
  const workers = [...new Set(timed.map((test) => test[WORKER]))].sort((a, b) => words[a].localeCompare(words[b], "en", { numeric: true }));
  const lanes = new Map(workers.map((worker, lane) => [worker, lane]));
  const start = timed.reduce((least, test) => Math.min(least, test[BEGAN]), Infinity);
  const span = timed.reduce((most, test) => Math.max(most, test[BEGAN] + test[LAST_SECONDS] - start), 0.001);
  const canvas = byId("timeline").querySelector("canvas"), pen = canvas.getContext("2d");
  const LEFT = 70, WIDTH = 1100, height = Math.max(3, Math.min(24, Math.floor(800 / workers.length)));
  const xOf = (time) => LEFT + Math.floor(((time - start) / span) * (WIDTH - 1));
  const owners = workers.map(() => []);  // the test that each column of each lane shows
  for (const test of timed) {
    const lane = owners[lanes.get(test[WORKER])];
    for (let x = xOf(test[BEGAN]); x <= xOf(test[BEGAN] + test[LAST_SECONDS]); x++) if (!lane[x] || !isFailure(lane[x])) lane[x] = test;
  }
  function draw() {
    [canvas.width, canvas.height] = [LEFT + WIDTH, workers.length * height + 20];
    const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
    const [bar, bad, faint] = ["--bar", "--bad", "--faint"].map(colour);
    pen.font = "12px system-ui, sans-serif";
    owners.forEach((lane, i) => {
      lane.forEach((test, x) => {
        pen.fillStyle = isFailure(test) ? bad : bar;
        const margin = height * (isFailure(test) ? 0.05 : 0.3);
        pen.fillRect(x, i * height + margin, 1, height - 2 * margin);
      });
      pen.fillStyle = faint;
      if (height >= 12) pen.fillText(`worker ${words[workers[i]]}`, 0, (i + 0.5) * height + 4);
    });
    for (let tick = 0; tick <= 4; tick++) {
      pen.textAlign = ["left", "center", "center", "center", "right"][tick];
      pen.fillText(`${((span * tick) / 4).toFixed(span < 40 ? 1 : 0)} s`, LEFT + (WIDTH * tick) / 4, canvas.height - 4);
    }
  }
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const scale = canvas.width / canvas.clientWidth, test = owners[Math.floor((offsetY * scale) / height)]?.[Math.floor(offsetX * scale)];
    if (test) byId("pointed").textContent = `${idOf(test)}: ${outcomes[test[OUTCOME]]}, ${test[LAST_SECONDS]} s`;
  };
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  byId("timeline").hidden = false;
  draw();
}

const present = new Set(tests.map((test) => outcomes[test[OUTCOME]]));
byId("outcome").append(...Object.keys(MARKS).filter((each) => present.has(each)).map((each) => new Option(each.replace("_", " "), each)));
byId("search").oninput = byId("outcome").onchange = search;
showFailures();
showUnchecked();
showAbsorbed();
showGrid();
search();
showSlowest();
showTimeline();
document.body.dataset.ready = "";
