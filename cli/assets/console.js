// Keeps the overview and a running action's progress fresh. Every page works without it.

/**
 * Replaces the content of `element` with the fragment at `url`, and keeps the focus where it was.
 * @param {HTMLElement} element
 * @param {string} url
 * @returns {Promise<void>}
 */
async function refresh(element, url) {
  const fragment = await fetch(url, { signal: AbortSignal.timeout(10000) })
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null);
  document.getElementById("offline")?.toggleAttribute("hidden", fragment !== null);
  if (fragment === null || !getSelection()?.isCollapsed) return;
  const focused = [...element.querySelectorAll("a")].indexOf(document.activeElement);
  element.innerHTML = fragment;
  element.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
}

/**
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

/** @returns {Promise<void>} */
async function followFigures() {
  const live = document.getElementById("live");
  while (live) {
    await pause(2000);
    if (!document.hidden) await refresh(live, "/live");
  }
}

/** @returns {Promise<void>} */
async function followJob() {
  const banner = document.getElementById("job");
  const running = () => banner?.querySelector("[data-running]")?.getAttribute("data-running");
  if (!banner || !running()) return;
  while (running()) {
    await pause(500);
    await refresh(banner, `/job/${running()}`);
  }
  location.reload();
}

followFigures();
followJob();
