// Ids that make a request take effect once, however often it is sent.

// `crypto.randomUUID` is missing over plain HTTP, which is how a phone often reaches the bridge.
const randomId = () => Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export class Once {
  #request = "";
  #id = "";

  /**
   * Calls `send` with an id, which stays the same until this request has been accepted or is changed.
   * @template T @param {object} request @param {(id: string) => Promise<T>} send
   */
  async send(request, send) {
    const text = JSON.stringify(request);
    if (text !== this.#request) [this.#request, this.#id] = [text, randomId()];
    const reply = await send(this.#id);
    this.#request = "";
    return reply;
  }
}
