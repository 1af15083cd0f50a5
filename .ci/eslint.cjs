const globals = require("globals");

module.exports = [
  require("@eslint/js").configs.recommended,
  { files: ["src/http/ui/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["src/harness/**/*.js", "tests/**/*.cjs"], languageOptions: { globals: globals.node } },
  // This test passes functions to the browser, which runs them in the page.
  { files: ["tests/tools/clients/status_page.cjs"], languageOptions: { globals: globals.browser } },
];
