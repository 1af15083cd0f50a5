// A pi extension that adds the request's MCP `servers`. The bridge defines them and `isLimited` above this line.
/* global servers, isLimited */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { CONFIG_DIR_NAME, createMcpExtension, getAgentDir } from "@earendil-works/pi-coding-agent";

const namespace = (name) => `mcp__${name.replaceAll("-", "_")}`;

function namesIn(dir) {
  try {
    return Object.keys(JSON.parse(readFileSync(join(dir, "mcp.json"), "utf8")).mcpServers);
  } catch {
    return [];
  }
}

export default async (pi) => {
  const requested = Object.keys(servers);
  for (const name of requested) pi.registerMcpServer(name, servers[name]);

  const options = { startupWaitMs: 60000 };
  let own = [];
  // The driver reads these notices as it reads pi's own.
  const report = (context, name, why) => context.ui.notify(`MCP servers need attention:\n  ${name}: ${why}`, "warning");
  pi.on("session_start", (_event, context) => {
    const dirs = [getAgentDir(), ...(context.isProjectTrusted() ? [join(context.cwd, CONFIG_DIR_NAME)] : [])];
    own = isLimited ? [] : dirs.flatMap(namesIn).map(namespace);
    const taken = requested.find((name) => own.includes(namespace(name)));
    if (taken) report(context, taken, "pi's own settings have a server of that name, which would take its place");
    if (taken || isLimited) options.loadConfig = () => ({ servers: [], errors: [] });
  });
  // This replaces pi's built-in MCP extension.
  await createMcpExtension(options)(pi);
  // pi reports a dead server only once the user's own have connected too, and the prompt does not wait for those.
  pi.on("before_agent_start", (_event, context) => {
    const isAbsent = (name) => !pi.getAllTools().some((tool) => tool.namespace?.name === namespace(name));
    const absent = own.length > 0 && requested.find(isAbsent);
    if (absent) report(context, absent, "pi got no tool from it");
  });
};
