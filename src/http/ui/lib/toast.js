// Confirms an action whose own place on the page goes away.

import { find } from "./dom.js";
import { show } from "./show.js";

const SHOWN_MS = 4000;
let timer = 0;

export function toast(/** @type {string} */ message) {
  show(find("#toast"), message);
  clearTimeout(timer);
  timer = setTimeout(() => show(find("#toast")), SHOWN_MS);
}
