// @ts-check
"use strict";

const REFRESH_MS = 2000;
const OVERDUE_MS = 5000;
const THEME_KEY = "messaging-theme";
const root = document.documentElement;

/** Runs before the page is drawn, so that it does not flash in the other theme. */
function restoreTheme() {
  try {
    root.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
  } catch {
    // Storage is blocked, so the system's theme stays.
  }
}

/** @param {HTMLElement} button */
function offerThemes(button) {
  button.hidden = false;
  button.addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = theme;
    localStorage.setItem(THEME_KEY, theme === system ? "" : theme);
  });
}

/**
 * Replaces the figures, and keeps the keyboard's place among them.
 * @param {HTMLElement} live
 * @param {string} html Rendered and escaped by the server.
 */
function replace(live, html) {
  const links = () => [...live.querySelectorAll("a")];
  const focused = links().find((link) => link === document.activeElement);
  live.innerHTML = html;
  links()
    .find((link) => link.href === focused?.href && link.className === focused.className)
    ?.focus({ preventScroll: true });
}

/**
 * @param {HTMLElement} live
 * @param {HTMLElement} pulse
 * @param {HTMLElement} pause
 */
async function keepLive(live, pulse, pause) {
  let paused = false;
  /** @type {(text: string, state: string) => void} */
  const say = (text, state) => {
    if (pulse.textContent !== text) pulse.textContent = text;
    pulse.className = state;
  };
  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume" : "Pause";
    say(paused ? "Paused" : "Live", paused ? "neutral" : "good");
  });
  say("Live", "good");
  for (;;) {
    await new Promise((wake) => setTimeout(wake, REFRESH_MS));
    if (paused || document.hidden) continue;
    // A silent server must not pass for a live one.
    const overdue = setTimeout(() => {
      if (!paused) say("No answer yet: these figures are old", "warning");
    }, OVERDUE_MS);
    const answer = await fetch(live.dataset.source ?? "", { redirect: "error" }).catch(() => undefined);
    const html = answer?.ok ? await answer.text().catch(() => undefined) : undefined;
    clearTimeout(overdue);
    if (paused) continue;
    live.classList.toggle("stale", html === undefined);
    if (html === undefined) {
      say(answer?.status === 401 ? "Signed out: reload the page" : "Connection lost: these figures are old", "critical");
    } else {
      say("Live", "good");
      if (getSelection()?.isCollapsed ?? true) replace(live, html);
    }
  }
}

restoreTheme();
addEventListener("DOMContentLoaded", () => {
  const [theme, live, pulse, pause] = ["theme", "live", "pulse", "pause"].map((id) => document.getElementById(id));
  if (theme) offerThemes(theme);
  if (live && pulse && pause) void keepLive(live, pulse, pause);
});
