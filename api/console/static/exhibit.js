// Shows the check of an event's page, and keeps the pinned key, which never leaves this browser.

import { canCheck, check, parseKey } from "./proof.js";

const PIN = "counterfoil-verifier-key";
const VERDICTS = {
  good: ["Verified in this browser.", "The entry is signed and in the log, under the key that you pinned."],
  warn: ["Signed and in the log,", "under the key that this server offers. Pin the log's key to be sure that it is the right one."],
  bad: ["Verification failed.", "Do not rely on this entry."],
  unable: ["Not checked.", "This browser offers Ed25519 only over HTTPS or on localhost, or not at all."],
};

const verdict = document.getElementById("verdict");
const form = document.getElementById("pin");
const input = form.elements.key;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
let checks = 0;

/** A verdict must never stand beside another key than it was given for. */
async function show() {
  const pinned = localStorage.getItem(PIN);
  const mine = ++checks;
  Object.assign(verdict, { className: "verdict", textContent: "Checking…" });
  document.getElementById("steps").replaceChildren();
  input.value = input.defaultValue = pinned ?? "";
  form.querySelector("[type=reset]").hidden = !pinned;
  const steps = (await canCheck()) ? await check(JSON.parse(verdict.dataset.proof), pinned) : [];
  if (mine !== checks) return;
  const tone = ["bad", "warn", "good"].find((worst) => steps.some((step) => step.tone === worst));
  const [headline, rest] = VERDICTS[tone ?? "unable"];
  const cause = steps.find((step) => step.tone === "bad")?.text ?? "";
  verdict.className = `verdict ${tone ?? "warn"}`;
  verdict.replaceChildren(element("strong", { textContent: headline }), ` ${cause} ${rest}`);
  document.getElementById("steps").replaceChildren(...steps.map((step) => element("li", { className: step.tone, textContent: step.text })));
}

input.addEventListener("input", () => input.setCustomValidity(""));
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    localStorage.setItem(PIN, (await parseKey(input.value.trim())).text);
    await show();
  } catch (error) {
    input.setCustomValidity(error.message);
    input.reportValidity();
  }
});
form.addEventListener("reset", () => {
  localStorage.removeItem(PIN);
  show();
});

for (const control of form.elements) control.disabled = false;
await show();
