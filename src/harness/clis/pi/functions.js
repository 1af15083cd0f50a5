// A pi extension that registers the client's `functions`. The bridge defines them and `DIALOG` above this line. A call
// asks for its result in a dialog, since that is the only kind of request that pi passes on to the bridge.
/* global functions, DIALOG */
export default (pi) => {
  for (const { name, description, inputSchema } of functions) {
    pi.registerTool({
      name,
      label: name,
      description,
      parameters: inputSchema,
      async execute(id, input, signal, _onUpdate, context) {
        const reply = await context.ui.input(DIALOG, JSON.stringify({ id, name, arguments: input }), { signal });
        if (reply === undefined) throw new Error("The turn was stopped.");
        const { content, isError } = JSON.parse(reply);
        if (isError) throw new Error(content.map((block) => block.text ?? "").join("\n"));
        return { content, details: {} };
      },
    });
  }
};
