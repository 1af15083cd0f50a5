// The daemon's clock. The browser's own may be wrong, so it only measures the time since the last reading.

let offset = 0;

export function setClock(/** @type {number} */ daemonTime) {
  offset = daemonTime - performance.now();
}

export const now = () => offset + performance.now();
