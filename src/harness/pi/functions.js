// A pi extension that gives it `functions`, which the bridge defines above this line, along with `DIALOG`.
// A call asks for its result as if from a person, since a dialog is the one request that pi passes on.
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
