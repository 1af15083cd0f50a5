// The form that asks for the bearer. It covers the current view, which goes on where it was afterwards.

import { faultOf, forgetBearer, hasBearer, keepBearer } from "../lib/bearer.js";
import { element, find, heading } from "../lib/dom.js";
import { field, form, tick } from "../lib/form.js";
import { Problem } from "../lib/problem.js";
import { refreshNow } from "../lib/pulse.js";

const bearer = element("input", { type: "password", autocomplete: "current-password", required: true });
const isForDevice = element("input", { type: "checkbox" });
const problem = new Problem();
const node = form(
  "card login",
  problem,
  signIn,
  heading("Sign in"),
  field("Bearer", bearer),
  tick(isForDevice, "Stay signed in on this device", "Otherwise the bearer is kept until this tab is closed."),
  element("button", { className: "primary" }, "Sign in"),
  problem.node,
);

function signIn() {
  const token = bearer.value.trim();
  const fault = faultOf(token);
  bearer.value = "";
  problem.say(fault ?? "");
  if (fault) return bearer.focus();
  keepBearer(token, isForDevice.checked);
  refreshNow();
}

/** @param {string} whyRefused What to say if a bearer was sent. */
export function askForBearer(whyRefused) {
  if (node.isConnected && !hasBearer()) return;
  problem.say(hasBearer() ? whyRefused : "");
  forgetBearer();
  if (!node.isConnected) find("main").append(node);
  bearer.focus();
}

export const stopAskingForBearer = () => node.remove();
