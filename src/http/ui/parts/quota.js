// Draws how much of each subscription's windows is used.

import { badge, box, element, facts, section } from "../lib/dom.js";
import { ago, until } from "../lib/format.js";
import { keyed } from "../lib/show.js";

function drawWindow(/** @type {QuotaWindow} */ { name, used_percent, resets_at, is_exhausted }) {
  const label = name.replaceAll("_", " ");
  // A window that has reset since the CLI's last report has no figures.
  if (resets_at === null && used_percent === null && !is_exhausted) return box("bar", element("span", {}, label), badge("has reset", "good"));
  const percent = is_exhausted ? 100 : used_percent;
  return box(
    "window",
    box("bar", element("span", {}, label), is_exhausted ? badge("used up", "bad") : percent !== null && `${Math.round(percent)}% used`),
    percent !== null && element("meter", { max: 100, low: 75, high: 95, optimum: 0, value: percent, ariaLabel: label }),
    resets_at !== null && element("small", {}, `resets ${until(resets_at)}`),
  );
}

function drawQuota(/** @type {Quota} */ { harness, plan, windows, overage_in_use, overage_allowed, updated_at }) {
  const overage = overage_in_use && badge(overage_allowed ? "uses paid overage" : "stopped at paid overage", "bad");
  const title = box("bar", element("b", {}, harness), facts(plan, overage, `as of ${ago(updated_at)}`));
  return keyed(harness, box("card", title, ...windows.map(drawWindow)));
}

export const drawQuotas = (/** @type {Quota[]} */ quotas) =>
  quotas.length > 0 && keyed("quotas", section("Subscriptions", box("tiles wide", ...quotas.map(drawQuota))));
