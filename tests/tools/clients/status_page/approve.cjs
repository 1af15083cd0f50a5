// Allows the oldest approval in the inbox.

const { press, sees, visit } = require("./support.cjs");

async function allows(page) {
  await visit(page, "");
  await press(page.locator(".approval").first(), "Allow");
  await sees(page, "#toast", "Allowed.");
}

module.exports = [allows];
