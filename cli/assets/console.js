// Keeps the overview and a running action's progress fresh, and says how old a page is. Every page
// works without it.

const live = document.getElementById("live");
const STALE_SECONDS = live ? 6 : 60;
let shownAt = Date.now();

// The link that a console prints has its token in the fragment, which reaches no server or log.
if (location.pathname === "/login" && location.hash) {
  const token = document.querySelector("[name=token]");
  token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  token.form.submit();
}

/**
 * Replaces the content of `element` with the fragment at `url`, and keeps the focus where it was.
 * Text that is selected in it is left alone, so that it can be copied.
 * @param {HTMLElement} element
 * @param {string} url
 * @returns {Promise<void>}
 */
async function refresh(element, url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(10000) }).catch(() => null);
  // The session has ended, or a new console does not know the action.
  if (response?.status === 401 || response?.status === 404) location.reload();
  const fragment = response?.ok ? await response.text().catch(() => null) : null;
  document.getElementById("offline")?.toggleAttribute("hidden", fragment !== null);
  const selection = getSelection();
  if (fragment === null || (!selection?.isCollapsed && selection?.containsNode(element, true))) return;
  // A click needs its button to be the same one when it ends.
  if (element.querySelector(":active")) return;
  const controls = () => [...element.querySelectorAll("a, button")];
  const focused = controls().indexOf(document.activeElement);
  element.innerHTML = fragment;
  controls()[focused]?.focus({ preventScroll: true });
  shownAt = Date.now();
}

/** @returns {void} */
function showAge() {
  const notice = document.getElementById("age");
  const seconds = Math.floor((Date.now() - shownAt) / 1000);
  const isOld = seconds >= STALE_SECONDS && !document.querySelector(".dialog, .editor");
  document.body.classList.toggle("old", isOld);
  if (!notice) return;
  notice.hidden = !isOld;
  const age = seconds < 120 ? `${seconds} seconds` : `${Math.floor(seconds / 60)} minutes`;
  const remedy = live ? "It stands still while text is selected." : "Reload it to see the present.";
  notice.textContent = `This page is ${age} old. ${remedy}`;
}

/**
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

/** @returns {Promise<void>} */
async function followFigures() {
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

setInterval(showAge, 1000);
followFigures();
followJob();
