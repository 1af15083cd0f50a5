// Keeps the end of a growing conversation in view, unless the user is looking elsewhere.

import { holdsSelection } from "../lib/show.js";

const SLACK_PX = 40;

export const scrollToEnd = () => scrollTo(0, document.documentElement.scrollHeight);

/** @param {HTMLElement} node @param {() => boolean} isGrowing @param {AbortSignal} signal */
export function followEnd(node, isGrowing, signal) {
  let [isAtEnd, lastTop] = [true, scrollY];
  addEventListener("scroll", () => {
    // The page may have grown since it was scrolled, so only a move upwards counts as leaving the end.
    if (document.documentElement.scrollHeight - scrollY - innerHeight < SLACK_PX) isAtEnd = true;
    else if (scrollY < lastTop) isAtEnd = false;
    lastTop = scrollY;
  }, { signal });
  node.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("summary")) isAtEnd = false;
  });
  const observer = new ResizeObserver(() => isAtEnd && isGrowing() && !holdsSelection(node) && scrollToEnd());
  observer.observe(node);
  signal.addEventListener("abort", () => observer.disconnect());
}
