// Keeps the page current while it can be seen, and asks for the bearer when the daemon does.

import { Refusal, call, hasBearer, send, setBearer } from "./api.js";
import { showFigures, showHarnesses, showRuns, showSessions, showTerminals } from "./board.js";
import { badge, find, prose, show } from "./dom.js";
import { offerModels, startPrompt } from "./prompt.js";
import { DAYS, showUsage } from "./usage.js";
import { openLinked, refreshViewer, startViewer } from "./viewer.js";

const REFRESH_MS = 2000;
const ROWS_A_PAGE = 10;

const login = find("#login");
const [runPages, sessionPages] = ["runs", "sessions"].map(pager);
/** The harnesses' states when the models were listed. */
let offeredFor = null;
let timer = null;
let round = 0;

async function refresh() {
  const own = ++round;
  clearTimeout(timer);
  try {
    const state = await load();
    if (own === round) await draw(state);
  } catch (error) {
    if (own !== round) return;
    if (error.wantsBearer) return askForBearer();
    // The run at the edge of a page can expire.
    if (error.error?.param === "after") runPages.cursors = [];
    const problem = error instanceof Refusal ? error.message : "the daemon does not answer";
    show(find("#connection"), badge(`${problem}; trying again`, "bad"));
  }
  if (own === round && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

async function load() {
  // Alone, so that a wrong bearer is tried only once.
  const status = await call("v1/status");
  const [runs, usage, sessions, terminals, health] = await Promise.all([
    runPages.load({ status: find("#run-filter").value }),
    call(`v1/usage?days=${DAYS}`),
    sessionPages.load(),
    call("v1/terminals"),
    // It answers 503 with the same body.
    send("health").then((response) => response.json()),
    refreshViewer(),
  ]);
  return { status, runs, usage: usage.data, sessions, terminals: terminals.data, health };
}

async function draw({ status, runs, usage, sessions, terminals, health }) {
  const [now, wasHidden] = [Date.parse(health.ts), find("#board").hidden];
  [login.hidden, find("#board").hidden] = [true, false];
  const trouble = health.store ? badge(health.store, "bad") : badge("only echo can answer", "busy");
  show(find("#connection"), health.status === "ok" ? badge("ready", "good") : trouble);
  find("#settings-changed").hidden = !status.settingsChanged;
  show(find("#settings-changed"), prose(status.settingsChanged ?? ""));
  showFigures(status, usage, now);
  showRuns(runs.data);
  runPages.show(runs);
  showUsage(usage, now);
  showHarnesses(health.backends);
  showSessions(sessions.data);
  sessionPages.show(sessions);
  showTerminals(terminals);
  if (wasHidden) openLinked(refresh);
  const states = health.backends.map((it) => `${it.state} ${it.models}`).join();
  if (states !== offeredFor) await offerModels();
  offeredFor = states;
}

function askForBearer() {
  [login.hidden, find("#board").hidden] = [false, true];
  show(find("#connection"));
  show(find("#login .problem"), hasBearer() ? "That is not the bearer." : "");
  login.elements.bearer.focus();
}

/** Turns the pages of the list `v1/<name>` with its two buttons. */
function pager(name) {
  const [newer, older] = [find(`#newer-${name}`), find(`#older-${name}`)];
  let lastId = null;
  const pages = {
    /** The `after` of each page but the first, up to the one shown. */
    cursors: [],
    load(filter) {
      const query = Object.entries({ limit: ROWS_A_PAGE, after: pages.cursors.at(-1), ...filter });
      return call(`v1/${name}?${new URLSearchParams(query.filter(([, value]) => value))}`);
    },
    show(page) {
      lastId = page.last_id;
      [newer.hidden, older.hidden] = [!pages.cursors.length, !page.has_more];
    },
    turnTo(cursors) {
      pages.cursors = cursors;
      refresh();
    },
  };
  older.addEventListener("click", () => pages.turnTo([...new Set([...pages.cursors, lastId])]));
  newer.addEventListener("click", () => pages.turnTo(pages.cursors.slice(0, -1)));
  return pages;
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  setBearer(login.elements.bearer.value);
  login.reset();
  refresh();
});
find("#run-filter").addEventListener("change", () => runPages.turnTo([]));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
startViewer(refresh);
startPrompt(refresh);
refresh();
