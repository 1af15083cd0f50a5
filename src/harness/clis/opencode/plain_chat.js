// An opencode plugin for a plain chat. The bridge defines `system` above this line. Settings would not do: they only
// add to the user's, and cannot drop the directory or AGENTS.md from the prompt.
/* global system */
export const PlainChat = async () => ({
  async config(config) {
    // The request's own servers come later, over ACP.
    Object.assign(config, { mcp: {}, instructions: [], skills: {} });
  },
  async "experimental.chat.system.transform"(_input, output) {
    output.system.splice(0, Infinity, system);
  },
});
