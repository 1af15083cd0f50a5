// A pi extension that sets the system prompt. The bridge defines `system` and `isWhole` above this line. pi's
// `--append-system-prompt` would displace the user's APPEND_SYSTEM.md, and `--system-prompt` keeps the directory.
/* global system, isWhole */
export default (pi) => {
  pi.on("before_agent_start", ({ systemPrompt, systemPromptOptions: options }) => {
    if (isWhole) return { systemPrompt: system };
    if (!options?.sections) return { systemPrompt: `${systemPrompt}\n\n${system}` };
    // A newer version builds its prompt from these, and a whole one would drop what later extensions add.
    options.appendSystemPrompt = [options.appendSystemPrompt, system].filter(Boolean).join("\n\n");
  });
};
