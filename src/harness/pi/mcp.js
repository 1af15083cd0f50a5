// A pi extension that lends it `servers`, which the bridge defines above this line.
/* global servers */
import { createMcpExtension } from "@earendil-works/pi-coding-agent";

export default (pi) => {
  for (const [name, server] of Object.entries(servers)) pi.registerMcpServer(name, server);
  // In place of the built-in one, where a server of the user's would silently beat one of the same name.
  return createMcpExtension({ loadConfig: () => ({ servers: [], errors: [] }), startupWaitMs: 60000 })(pi);
};
