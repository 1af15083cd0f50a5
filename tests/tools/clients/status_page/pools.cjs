// A pool of one slot, on a real container engine.

const { press, sees, start, suitsEachScreen, visit } = require("./support.cjs");

async function showsBusyAndFreeSlots(page) {
  await visit(page, "status");
  await sees(page, ".row", /^sh.*ready.*docker: 0 of 1 slots busy, 0 waiting/);
  const holder = await start("sh", "say held; sleep 600");
  await sees(page, ".row", "1 of 1 slots busy, 0 waiting");
  const waiter = await start("sh", "say next");
  await sees(page, ".row", "1 of 1 slots busy, 1 waiting");
  await suitsEachScreen(page, "pool");
  await visit(page, `runs/${holder}`);
  await sees(page, ".markdown", "held");
  await press(page, "Cancel run");
  await sees(page, "article .state", "cancelled");
  await visit(page, `runs/${waiter}`);
  await sees(page, ".markdown", "next");
}

module.exports = [showsBusyAndFreeSlots];
