// Keeps the end of a growing conversation in view, unless the user is looking elsewhere.

import { holdsSelection } from "../lib/show.js";

const SLACK_PX = 40;

export const scrollToEnd = () => scrollTo(0, document.documentElement.scrollHeight);

/** @param {HTMLElement} node @param {() => Element | null | undefined} tail What to keep in view, if anything. @param {AbortSignal} signal */
export function followEnd(node, tail, signal) {
  let [isFollowing, lastTop] = [true, scrollY];
  /** @type {Element | null} */
  let seenForm = null;

  addEventListener("scroll", () => {
    // The page may have grown since it was scrolled, so only a move upwards counts as leaving the end.
    if (document.documentElement.scrollHeight - scrollY - innerHeight < SLACK_PX) isFollowing = true;
    else if (scrollY < lastTop) isFollowing = false;
    lastTop = scrollY;
  }, { signal });
  node.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("summary")) isFollowing = false;
  });

  const observer = new ResizeObserver(() => {
    const [target, form] = [tail(), node.querySelector(".interaction")];
    if (!isFollowing || !target || holdsSelection(node)) return;
    if (!form) return target.scrollIntoView({ block: "end" });
    // An approval is read from its start, however long it is.
    if (form !== seenForm) (seenForm = form).scrollIntoView({ block: "start" });
  });
  observer.observe(node);
  signal.addEventListener("abort", () => observer.disconnect());
}
