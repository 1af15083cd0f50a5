// Refreshes the page while it is visible, and asks for the bearer if the daemon needs one.

import { ApiError, call, hasBearer, send, setBearer } from "./api.js";
import { showFigures, showHarnesses, showKeys, showRuns, showSessions, showTerminals } from "./board.js";
import { badge, find, findAs, prose, show } from "./dom.js";
import { listModels, startPrompt } from "./prompt.js";
import { DAYS, showUsage } from "./usage.js";
import { openLinked, refreshViewer, startViewer } from "./viewer.js";

const REFRESH_MS = 2000;
const ROWS_PER_PAGE = 10;

const login = findAs("#login", HTMLFormElement);
const bearer = findAs("[name=bearer]", HTMLInputElement);
const runFilter = findAs("#run-filter", HTMLSelectElement);
const [runPages, sessionPages] = ["runs", "sessions"].map(pager);
/** The harnesses' states when the models were last listed. @type {string | null} */
let listedStates = null;
let timer = 0;
/** Numbers the refreshes, so that a slow one does not draw over a later one. */
let round = 0;

async function refresh() {
  const thisRound = ++round;
  clearTimeout(timer);
  try {
    const state = await load();
    if (thisRound === round) await draw(state);
  } catch (error) {
    if (thisRound !== round) return;
    const refusal = error instanceof ApiError ? error : null;
    // An app's key gets a 403, since the page is the owner's.
    if (refusal?.needsBearer || (refusal?.status === 403 && hasBearer())) return askForBearer();
    // The run that serves as a page's cursor can expire.
    if (refusal?.error?.param === "after") runPages.cursors = [];
    const problem = refusal?.message ?? "the daemon does not answer";
    show(find("#connection"), badge(`${problem}; trying again`, "bad"));
  }
  if (thisRound === round && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

async function load() {
  /** Fetched before the rest, so that a wrong bearer is tried only once. @type {Status} */
  const status = await call("v1/status");
  /** @type {[Page<Run>, Page<DailyUsage>, Page<Session>, Page<Terminal>, Page<Key>, Health, void]} */
  const [runs, usage, sessions, terminals, keys, health] = await Promise.all([
    runPages.load({ status: runFilter.value }),
    call(`v1/usage?days=${DAYS}`),
    sessionPages.load(),
    call("v1/terminals"),
    call("v1/keys"),
    // `call` would throw on a 503, which has the same body.
    send("health").then((response) => response.json()),
    refreshViewer(),
  ]);
  return { status, runs, usage: usage.data, sessions, terminals: terminals.data, keys: keys.data, health };
}

/** @param {Awaited<ReturnType<typeof load>>} state */
async function draw({ status, runs, usage, sessions, terminals, keys, health }) {
  const [now, wasHidden] = [Date.parse(health.ts), find("#board").hidden];
  [login.hidden, find("#board").hidden] = [true, false];
  const warning = health.store ? badge(health.store, "bad") : badge("only echo can answer", "busy");
  show(find("#connection"), health.status === "ok" ? badge("ready", "good") : warning);
  find("#settings-changed").hidden = !status.settingsChanged;
  show(find("#settings-changed"), prose(status.settingsChanged ?? ""));
  showFigures(status, usage, now);
  showRuns(runs.data);
  runPages.show(runs);
  showUsage(usage, now);
  showKeys(keys, usage);
  showHarnesses(health.backends);
  showSessions(sessions.data);
  sessionPages.show(sessions);
  showTerminals(terminals);
  if (wasHidden) openLinked(refresh);
  const states = health.backends.map((it) => `${it.state} ${it.models}`).join();
  if (states !== listedStates) await listModels();
  listedStates = states;
}

function askForBearer() {
  [login.hidden, find("#board").hidden] = [false, true];
  show(find("#connection"));
  show(find("#login .problem"), hasBearer() ? "That is not the bearer." : "");
  bearer.focus();
}

/** Turns the pages of the list `v1/<name>` with its two buttons. @param {string} name */
function pager(name) {
  const [newer, older] = [find(`#newer-${name}`), find(`#older-${name}`)];
  let lastId = "";
  const pages = {
    /** The `after` of each page but the first, up to the one shown. @type {string[]} */
    cursors: [],
    /** @template T @param {Record<string, string>} [filter] @returns {Promise<Page<T>>} */
    load(filter) {
      const query = Object.entries({ limit: String(ROWS_PER_PAGE), after: pages.cursors.at(-1) ?? "", ...filter });
      return call(`v1/${name}?${new URLSearchParams(query.filter(([, value]) => value))}`);
    },
    show(/** @type {Page<unknown>} */ page) {
      lastId = page.last_id ?? "";
      [newer.hidden, older.hidden] = [!pages.cursors.length, !page.has_more];
    },
    turnTo(/** @type {string[]} */ cursors) {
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
  setBearer(bearer.value);
  login.reset();
  refresh();
});
runFilter.addEventListener("change", () => runPages.turnTo([]));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
startViewer(refresh);
startPrompt(refresh);
refresh();
