// Refreshes the page while it is visible, and tells of whatever keeps it from doing so.

import { ApiError, AwayError, call, readHealth } from "./lib/api.js";
import { authorization, forgetBearer, hasBearer } from "./lib/bearer.js";
import { setClock } from "./lib/clock.js";
import { badge, box, find } from "./lib/dom.js";
import { explain } from "./lib/problem.js";
import { onRefreshWanted, reportAnswer } from "./lib/pulse.js";
import { show } from "./lib/show.js";
import { openView } from "./router.js";
import { askForBearer, stopAskingForBearer } from "./views/login.js";

const REFRESH_MS = 2000;
const MAX_INTERACTIONS = 50;

let view = openView();
let timer = 0;
let isRefreshing = false;
let isWantedAgain = false;

/** One refresh runs at a time, so that a slow one never draws over a later one. */
async function refresh() {
  isWantedAgain = isRefreshing;
  if (isRefreshing) return;
  isRefreshing = true;
  clearTimeout(timer);
  const sent = authorization();
  await draw().catch((error) => sent === authorization() && drawFailure(error));
  isRefreshing = false;
  if (isWantedAgain) refresh();
  else if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

async function draw() {
  /** What the daemon has refused, while it still answers the rest. @type {Set<string>} */
  const problems = new Set();
  const tolerate = (/** @type {unknown} */ error) => {
    if (error instanceof AwayError || (error instanceof ApiError && error.needsBearer)) throw error;
    problems.add(explain(error));
    return null;
  };
  /** Fetched before the rest, so that a wrong bearer is tried only once. @type {Status | null} */
  const status = await call("v1/status").catch((error) => (isRefusedCaller(error) ? Promise.reject(error) : tolerate(error)));
  if (status) setClock(status.now);
  /** @type {[Health, Overview["interactions"], Overview["terminals"]]} */
  const [health, interactions, terminals] = await Promise.all([
    readHealth(),
    call(`v1/interactions?limit=${MAX_INTERACTIONS}`).catch(tolerate),
    call("v1/terminals?screens=false").catch(tolerate),
  ]);
  if (!status) setClock(Date.parse(health.ts));
  stopAskingForBearer();
  reportAnswer();
  const overview = { status, health, interactions, terminals };
  drawHeader(overview);
  const { node } = view;
  await view.refresh(overview).catch(tolerate);
  node.classList.remove("loading");
  if (health.store) problems.delete(health.store);
  drawNotices(health.store && `The store is failing: ${health.store}`, status?.settingsChanged, ...problems);
}

function drawHeader(/** @type {Overview} */ { health, interactions, terminals }) {
  const waiting = (interactions?.data.length ?? 0) + (terminals?.data.filter((it) => it.question).length ?? 0);
  const count = waiting > 0 && `${waiting}${interactions?.has_more ? "+" : ""}`;
  const warning = health.store ? badge("store failing", "bad") : badge("only echo can answer", "waiting");
  show(find("#connection"), health.status === "ok" ? badge("ready", "good") : warning);
  show(find("#waiting"), count);
  find("#sign-out").hidden = !hasBearer();
  document.title = `${count ? `(${count}) ` : ""}${view.title} · cli-bridge`;
}

/** @param {(string | null | undefined)[]} messages */
function drawNotices(...messages) {
  show(find("#notices"), ...messages.map((message) => message && box("reason bad", message)));
}

/** An app's key gets a 403, since the page is the owner's. @param {unknown} error @returns {error is ApiError} */
const isRefusedCaller = (error) => error instanceof ApiError && (error.needsBearer || error.status === 403);

function drawFailure(/** @type {unknown} */ error) {
  if (isRefusedCaller(error) && (error.needsBearer || hasBearer())) {
    show(find("#connection"));
    drawNotices();
    find("#sign-out").hidden = true;
    askForBearer(error.needsBearer ? "That is not the bearer." : `That does not open this page: ${error.message}`);
  } else if (error instanceof AwayError) {
    show(find("#connection"), badge("daemon is away", "bad"));
    drawNotices("The daemon does not answer, so this may be out of date. The page keeps trying.");
  } else {
    show(find("#connection"), badge("refused", "bad"));
    drawNotices(explain(error));
  }
}

addEventListener("hashchange", () => {
  view = openView();
  drawNotices();
  refresh();
});
find("#sign-out").addEventListener("click", () => {
  forgetBearer();
  location.reload();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
onRefreshWanted(refresh);
refresh();
