// A pi extension that leaves a long history to the client. pi's own switch for this would be saved in the user's settings.
export default (pi) => pi.on("session_before_compact", () => ({ cancel: true }));
