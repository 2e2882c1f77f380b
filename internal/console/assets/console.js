// @ts-check
// The pages work without this script. It keeps them live, and adds the keys and the theme switch.
"use strict";

const REFRESH_MS = 2000;
const HIDDEN_REFRESH_MS = 20000;
const TAIL_CHARACTERS = 200000;
// A new request can appear under the pointer between the two halves of a double click.
const SETTLE_MS = 500;

/** @param {number} ms */
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

/** @param {string} url */
const fetchLive = (url) => fetch(url, { headers: { "Sluice-Live": "1" }, signal: AbortSignal.timeout(20000) });

/** Sends the key that proves an action comes from the origin and browser that logged in. */
function signForms() {
  const key = (localStorage.browser ??= crypto.getRandomValues(new Uint32Array(5)).join("-"));
  addEventListener("formdata", (event) => {
    if (event instanceof FormDataEvent && event.target instanceof HTMLFormElement && event.target.method === "post") {
      event.formData.set("browser", key);
    }
  }, true);
}

function logInFromLink() {
  const code = document.querySelector("#login [name=code]");
  if (code instanceof HTMLInputElement && location.pathname === "/login" && location.hash) {
    code.value = location.hash.slice(1);
    history.replaceState(null, "", "/login");
    code.form?.requestSubmit();
  }
}

function switchTheme() {
  const shown = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  document.documentElement.dataset.theme = localStorage.theme = shown === "dark" ? "light" : "dark";
}

/** @param {KeyboardEvent} event */
function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.activeElement?.matches("input, select")) return;
  if (event.key === "/") {
    event.preventDefault();
    const search = document.getElementById("search");
    if (search) search.focus();
    else location.assign("/jobs#search");
  } else if (event.key === "j" || event.key === "k") {
    const rows = [...document.querySelectorAll("a")].filter((link) => "row" in link.dataset);
    const at = rows.findIndex((row) => row === document.activeElement);
    rows[Math.max(0, at + (event.key === "j" ? 1 : -1))]?.focus();
  }
}

/**
 * Replaces a live part of the page, unless the operator is selecting or pressing something in it.
 * @param {Element} part
 * @param {Element} fresh
 */
function replace(part, fresh) {
  const selection = getSelection();
  const selecting = selection && !selection.isCollapsed && selection.containsNode(part, true);
  if (selecting || part.matches(":active") || part.isEqualNode(fresh)) return;
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  part.replaceChildren(...fresh.childNodes);
  /** @param {Element} control */
  const name = (control) => control.id || control.getAttribute("href");
  const twin = focused && [...part.querySelectorAll("a, button")].find((control) => name(control) === name(focused));
  if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetchLive(location.href);
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (fresh.body.dataset.phase !== document.body.dataset.phase) return location.reload();
  document.title = fresh.title;
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next) replace(part, next);
  }
}

async function stayLive() {
  const interval = Number(document.body.dataset.interval) || REFRESH_MS;
  let wake = () => {};
  document.addEventListener("visibilitychange", () => wake());
  for (let took = 0; ; ) {
    // A slow search is repeated less often.
    const rest = Math.max(interval, document.hidden ? HIDDEN_REFRESH_MS : 0, Math.min(10 * took, 60000));
    await Promise.race([sleep(rest), new Promise((resolve) => (wake = () => resolve(null)))]);
    const began = performance.now();
    const answered = await refresh().then(() => true, () => false);
    took = answered ? performance.now() - began : 0;
    document.getElementById("offline")?.toggleAttribute("hidden", answered);
  }
}

/** @param {HTMLElement} output */
async function followOutput(output) {
  for (let from = 1, text = ""; ; ) {
    /** @type {{text: string, next: number, more: boolean} | null} */
    const tail = await fetchLive(`${output.dataset.source}?from=${from}`).then((response) => response.json()).catch(() => null);
    if (tail?.text) {
      const atEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 4;
      output.textContent = text = (text + tail.text).slice(-TAIL_CHARACTERS);
      if (atEnd) output.scrollTop = output.scrollHeight;
    }
    from = tail?.next ?? from;
    if (!tail?.more) await sleep(REFRESH_MS / 4);
  }
}

async function settleDecision() {
  const buttons = document.querySelectorAll("#decision [name=verb]");
  for (const button of buttons) button.toggleAttribute("disabled", true);
  await sleep(SETTLE_MS);
  for (const button of buttons) button.toggleAttribute("disabled", false);
}

try {
  if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
  signForms();
} catch {
  // With storage blocked, the session has no key and rests on its cookie.
}

addEventListener("hashchange", logInFromLink);
addEventListener("keydown", handleKey);
addEventListener("DOMContentLoaded", () => {
  logInFromLink();
  settleDecision();
  document.getElementById("theme")?.addEventListener("click", switchTheme);
  // A notice is shown once, and not again after a reload.
  if (new URLSearchParams(location.search).has("done")) history.replaceState(null, "", location.pathname);
  if ("phase" in document.body.dataset) stayLive();
  const output = document.getElementById("tail");
  if (output) followOutput(output);
});
