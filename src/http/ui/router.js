// Shows the view that the URL's fragment names.

import { box, find, heading, linkButton } from "./lib/dom.js";
import { currentRoute } from "./lib/links.js";
import { filesView, runFiles, sessionFiles } from "./views/files.js";
import { inboxView } from "./views/inbox.js";
import { runsView, sessionsView } from "./views/lists.js";
import { runView } from "./views/run.js";
import { sessionView } from "./views/session.js";
import { startView } from "./views/start.js";
import { statusView } from "./views/status.js";

let leaving = new AbortController();

/** @param {string[]} path @param {URLSearchParams} query @param {AbortSignal} closed @returns {View | undefined} */
function viewOf([place, id, ...rest], query, closed) {
  const session = { name: id, harness: query.get("harness"), key: query.get("key") };
  const directory = query.get("path") ?? "";
  switch ([place, ...(id ? [":id"] : []), ...rest].join("/")) {
    case "": return inboxView();
    case "start": return startView(query, closed);
    case "status": return statusView();
    case "runs": return runsView();
    case "runs/:id": return runView(id, closed);
    case "runs/:id/files": return filesView(runFiles(id), directory);
    case "sessions": return sessionsView();
    case "sessions/:id": return sessionView(session, closed);
    case "sessions/:id/files": return filesView(sessionFiles(session), directory);
  }
}

/** @returns {View} */
function unknownView() {
  const title = "There is no such page";
  return { title, node: box("view", heading(title), box("actions", linkButton("Go to the inbox", "#/"))), refresh: async () => {} };
}

/** Closes the last view, and opens the one that the URL names now. */
export function openView() {
  leaving.abort();
  leaving = new AbortController();
  const route = currentRoute();
  const view = (route && viewOf(route.path, route.query, leaving.signal)) ?? unknownView();
  view.node.classList.add("loading");
  find("#view").replaceChildren(view.node);
  for (const link of find("nav").querySelectorAll("a")) link.ariaCurrent = link.hash === `#/${route?.path[0]}` ? "page" : null;
  scrollTo(0, 0);
  view.node.querySelector("h1")?.focus();
  return view;
}
