// Turns the pages of one of the API's lists.

import { ApiError, call, withQuery } from "./api.js";
import { box, button } from "./dom.js";
import { refreshNow } from "./pulse.js";
import { owned, show } from "./show.js";

const ROWS_PER_PAGE = 20;

/** @template T */
export class Pager {
  node = owned(box("actions"));
  /** The `after` of each page but the first, up to the one shown. @type {string[]} */
  #cursors = [];

  /** @param {string} path @param {import("./api.js").Query} [filter] @returns {Promise<T[]>} */
  async load(path, filter) {
    const cursors = this.#cursors;
    try {
      /** @type {Page<T>} */
      const page = await call(withQuery(path, { limit: ROWS_PER_PAGE, after: cursors.at(-1), ...filter }));
      show(
        this.node,
        cursors.length > 0 && button("Newer", () => this.turnTo(cursors.slice(0, -1))),
        page.has_more && button("Older", () => this.turnTo([...cursors, page.last_id ?? ""])),
      );
      return page.data;
    } catch (error) {
      // The item that serves as the cursor can expire.
      if (!(error instanceof ApiError && error.body?.param === "after" && cursors.length)) throw error;
      this.#cursors = [];
      return this.load(path, filter);
    }
  }

  turnTo(/** @type {string[]} */ cursors) {
    this.#cursors = cursors;
    scrollTo(0, 0);
    refreshNow();
  }
}
