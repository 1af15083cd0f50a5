// Lets any part of the page ask for a refresh, or hear of one, without knowing who does it.

const pulse = new EventTarget();

export const refreshNow = () => void pulse.dispatchEvent(new Event("wanted"));

export const onRefreshWanted = (/** @type {() => void} */ listener) => pulse.addEventListener("wanted", listener);

export const reportAnswer = () => void pulse.dispatchEvent(new Event("answer"));

/** Resolves when a refresh next finds the daemon up, and the bearer right. @returns {Promise<unknown>} */
export const nextAnswer = () => new Promise((resolve) => pulse.addEventListener("answer", resolve, { once: true }));
