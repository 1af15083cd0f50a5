const globals = require("globals");

module.exports = [
  { ignores: ["src/http/ui/vendor/"] },
  require("@eslint/js").configs.recommended,
  { files: ["src/http/ui/**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["src/http/ui/lib/diff.js"], languageOptions: { globals: { Diff: "readonly" } } },
  { files: ["src/harness/**/*.js", "tests/**/*.cjs"], languageOptions: { globals: globals.node } },
  // These tests pass functions to the browser, which runs them in the page.
  { files: ["tests/tools/clients/status_page/*.cjs"], languageOptions: { globals: globals.browser } },
];
