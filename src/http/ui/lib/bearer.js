// Keeps the bearer: for this tab, or on this device if the user asks for that.

const KEY = "cli-bridge.bearer";
// The daemon hangs up on a huge header, which would look as if it were down.
const MAX_CHARACTERS = 4096;

/** Why no header can hold this text, if so. @param {string} token */
export function faultOf(token) {
  if (/\p{Cc}/u.test(token)) return "That text holds a control character, which no bearer has. Copy it again.";
  return token.length > MAX_CHARACTERS ? "That text is too long to be the bearer. Copy it again." : null;
}

const stored = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export const hasBearer = () => stored() !== null;

export function authorization() {
  const token = stored();
  // A header holds bytes, one for each character.
  return token === null || faultOf(token) ? null : `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
}

export function forgetBearer() {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
}

/** @param {string} token @param {boolean} isForDevice */
export function keepBearer(token, isForDevice) {
  forgetBearer();
  (isForDevice ? localStorage : sessionStorage).setItem(KEY, token);
}
